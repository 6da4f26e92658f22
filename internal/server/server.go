// Package server is the HTTP side of `serve`: the API of api/openapi.yaml, the status page and metrics.
package server

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/bqferry/bqferry/internal/fleet"
	"github.com/bqferry/bqferry/internal/metrics"
)

const maxBody = 1 << 20

//go:embed page
var page embed.FS

// Options are what a Server shows.
type Options struct {
	Fleet *fleet.Fleet
	Auth  Auth
	// Version and Warehouse are shown to people.
	Version, Warehouse string
	Log                *slog.Logger
}

// Server answers requests about a fleet that has been started.
type Server struct {
	Options
	gate     gate
	failures eventFailures
}

// Serve answers until ctx ends, then gives the requests in hand a moment to finish.
func Serve(ctx context.Context, listener net.Listener, options Options) error {
	s := &Server{Options: options, gate: gate{auth: options.Auth}, failures: eventFailures{runs: map[string]map[string]bool{}}}
	server := &http.Server{
		Handler:           s.handler(),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       11 * time.Minute, // above that of Google's load balancers
		ErrorLog:          slog.NewLogLogger(options.Log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if server.Shutdown(grace) != nil {
		return server.Close()
	}
	return nil
}

type route struct {
	pattern string
	// public routes tell nothing about the pipelines.
	public bool
	handle func(http.ResponseWriter, *http.Request) error
}

func (s *Server) routes() []route {
	prometheus := metrics.Handler(s.Fleet, s.Version)
	return []route{
		{"GET /health", true, s.health},
		{"GET /ready", true, s.ready},
		{"GET /{$}", false, s.page},
		{"GET /page/{file}", false, s.page},
		{"GET /metrics", false, func(w http.ResponseWriter, r *http.Request) error { prometheus.ServeHTTP(w, r); return nil }},
		{"GET /v1/status", false, s.status},
		{"GET /v1/pipelines/{name}", false, s.detail},
		{"GET /v1/pipelines/{name}/errors", false, s.problems},
		{"POST /v1/pipelines/{name}/runs", false, s.startRun},
		{"POST /v1/pipelines/{name}/retry", false, s.startRetry},
		{"POST /v1/pipelines/{name}/dismiss", false, s.dismiss},
		{"GET /v1/runs/{id}", false, s.getRun},
		{"POST /v1/sync", false, s.sync},
		{"POST /v1/events", false, s.event},
	}
}

func (s *Server) handler() http.Handler {
	mux := http.NewServeMux()
	for _, route := range s.routes() {
		mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) {
			h := w.Header()
			h.Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'")
			h.Set("X-Content-Type-Options", "nosniff")
			h.Set("Cache-Control", "no-store")
			var err error
			if !route.public {
				err = s.gate.admit(r)
			}
			if err == nil {
				err = route.handle(w, r)
			}
			if err != nil {
				s.fail(w, r, err)
			}
		})
	}
	return mux
}

// refusal is an error that is meant for the caller.
type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

func (s *Server) fail(w http.ResponseWriter, r *http.Request, err error) {
	answer, ok := errors.AsType[*refusal](err)
	switch {
	case ok:
	case errors.Is(err, fleet.ErrBusy):
		answer = &refusal{http.StatusTooManyRequests, err.Error()}
	case errors.Is(err, fleet.ErrStopping):
		answer = &refusal{http.StatusServiceUnavailable, err.Error()}
	default:
		s.Log.Error("could not answer a request", "route", r.Pattern, "error", err)
		answer = &refusal{http.StatusServiceUnavailable, "the server could not answer; its log says why"}
	}
	if answer.status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Basic realm="bqferry: any user name, and the token as the password"`)
	}
	_ = reply(w, answer.status, map[string]string{"error": answer.message}) // a map of strings always encodes
}

func reply(w http.ResponseWriter, status int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	w.Write(append(body, '\n'))
	return nil
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	// The deadline is for the body alone: left in place, it would cancel a request that waits for its run.
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(time.Minute))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, refuse(http.StatusRequestEntityTooLarge, "a body may have 1 MiB")
	} else if err != nil {
		return nil, refuse(http.StatusBadRequest, "the body was cut short")
	}
	_ = control.SetReadDeadline(time.Time{})
	return body, nil
}

// decodeBody reads a JSON object, whatever its Content-Type: Cloud Scheduler's default is octet-stream.
// An empty body is the empty object.
func decodeBody(w http.ResponseWriter, r *http.Request, into any) error {
	body, err := readBody(w, r)
	text := strings.TrimSpace(strings.TrimPrefix(string(body), "\ufeff"))
	if err != nil || text == "" {
		return err
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return refuse(http.StatusBadRequest, "%s must be a %s", wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:], wrong.Type)
	} else if ok || err == nil && decoder.More() {
		return refuse(http.StatusBadRequest, "the body must be one JSON object")
	} else if err != nil {
		return refuse(http.StatusBadRequest, "bad body: %s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}
