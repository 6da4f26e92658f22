package stream

import (
	"fmt"
	"regexp"
	"strings"
)

func (p *Pipeline) resetAdvice(to string) string {
	return fmt.Sprintf("run `bqferry offsets reset %s --to %s`", p.quotedName(), to)
}

var plainWord = regexp.MustCompile(`^\w[\w.:/-]*$`)

// quotedName returns the pipeline's name as one word of a shell command.
func (p *Pipeline) quotedName() string {
	if plainWord.MatchString(p.cfg.Name) {
		return p.cfg.Name
	}
	return "'" + strings.ReplaceAll(p.cfg.Name, "'", `'\''`) + "'"
}
