//go:build !linux

package stream

func adviseHugePages() {}
