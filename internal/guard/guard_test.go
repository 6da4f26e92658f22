package guard

import (
	"errors"
	"io"
	"strings"
	"testing"
)

func TestDo(t *testing.T) {
	if err := Do(func() error { return io.EOF }); !errors.Is(err, io.EOF) {
		t.Errorf("an error became %v", err)
	}
	var caught *Panic
	err := Func(func() error { panic("card 4111") })()
	if !errors.As(err, &caught) || !strings.Contains(caught.Stack, "guard_test.go") {
		t.Fatalf("got %v, want a Panic with its stack", err)
	}
	if strings.Contains(err.Error(), "4111") {
		t.Errorf("the panic's value is in the message: %v", err)
	}
}
