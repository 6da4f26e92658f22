package bigquery

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bqferry/bqferry/internal/bqtest"
	"github.com/bqferry/bqferry/internal/warehouse"
	"github.com/bqferry/bqferry/internal/warehouse/warehousetest"
)

// forgetfulRelay passes connections on to an address. After forget it drops, without a word, what is
// sent on those that are open, as a NAT does.
func forgetfulRelay(t *testing.T, to string) (address string, forget func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	context.AfterFunc(t.Context(), func() { listener.Close() })
	var era atomic.Int64
	pass := func(dst, src net.Conn, born int64) {
		defer dst.Close()
		_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
			if era.Load() != born {
				return len(p), nil
			}
			return dst.Write(p)
		}), src)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", to); err == nil {
				go pass(client, server, era.Load())
				go pass(server, client, era.Load())
			}
		}
	}()
	return listener.Addr().String(), func() { era.Add(1) }
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestADeadConnectionIsReplaced(t *testing.T) {
	r := newRig(t, bqtest.Options{}, "")
	var forget func()
	endpoint := r.w.endpoints[storageEndpoint]
	endpoint.Host, forget = forgetfulRelay(t, endpoint.Host)
	r.w.pingAfter = 10 * time.Second // the least that gRPC allows
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	s := r.stream()
	for at := range int64(2) {
		must(t, s.Append(ctx, at, warehousetest.Batch(t, idColumn, `{"id":1}`)))
		if at == 0 {
			forget()
		}
	}
	must(t, r.w.Flush(ctx, table, s.ID(), 2))
	r.wantRows(2)
}

func TestAPolicyOnLocationsIsKeptAndItsRefusalIsFinal(t *testing.T) {
	r := newRig(t, bqtest.Options{OnlyLocation: true}, "")
	for _, name := range []string{table, "raw.new", "new.t"} {
		must(t, r.w.Permitted(t.Context(), name, warehouse.Use{Jobs: true}))
	}
	r.w.location = "US"
	_, err := r.w.Ensure(t.Context(), warehouse.Spec{Name: "new.t", Columns: idColumn})
	wantError(t, err, warehouse.ErrRefused, "gcp.resourceLocations")
}
