package stream

import (
	"runtime"
	"sync"
	"syscall"
)

// adviseHugePages asks for huge pages under the heap that rounds are about to take. Faulting it in
// by 4 KiB is a fifth of a short run's CPU time, and most distributions give huge pages only on
// request. The buffers are the Kafka client's, so this goes by Go's reuse of what it has freed.
// No page is touched, and if the advice is refused or wasted, nothing else changes.
var adviseHugePages = sync.OnceFunc(func() {
	_ = syscall.Madvise(make([]byte, 7*roundBytes()), syscall.MADV_HUGEPAGE)
	runtime.GC()
})
