package server

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/bqferry/bqferry/internal/bucket"
	"github.com/bqferry/bqferry/internal/fleet"
	"github.com/bqferry/bqferry/internal/period"
	"github.com/bqferry/bqferry/internal/pipeline"
	"github.com/bqferry/bqferry/internal/state"
)

func (s *Server) startRun(w http.ResponseWriter, r *http.Request) error {
	m, err := s.member(r)
	if err != nil {
		return err
	}
	if m.Info.Kind == pipeline.Stream {
		return refuse(http.StatusConflict, "%s is a stream, which the server runs all the time", m.Info.Name)
	}
	var body struct {
		period.Spec
		Force bool `json:"force"`
	}
	if err := s.decodeBody(w, r, &body); err != nil {
		return err
	}
	return start(w, r, m, body.Spec, fleet.Order{By: fleet.ByAPI, Request: pipeline.Request{Force: body.Force}})
}

func (s *Server) startRetry(w http.ResponseWriter, r *http.Request) error {
	m, err := s.member(r)
	if err != nil {
		return err
	}
	if !m.Mends() {
		return refuse(http.StatusConflict, "%s sets nothing aside; run it again instead", m.Info.Name)
	}
	var body period.Spec
	if err := s.decodeBody(w, r, &body); err != nil {
		return err
	}
	return start(w, r, m, body, fleet.Order{By: fleet.ByRetry})
}

func (s *Server) dismiss(w http.ResponseWriter, r *http.Request) error {
	m, err := s.member(r)
	if err != nil {
		return err
	}
	var body period.Spec
	if err := s.decodeBody(w, r, &body); err != nil {
		return err
	}
	p, err := periodFor(m, body)
	if err != nil {
		return err
	}
	n, err := m.Dismiss(r.Context(), p)
	if err != nil {
		return refuse(http.StatusServiceUnavailable, "%v", err)
	}
	return reply(w, http.StatusOK, map[string]int64{"dismissed": n})
}

func start(w http.ResponseWriter, r *http.Request, m *fleet.Member, spec period.Spec, order fleet.Order) error {
	wait, err := wantsToWait(r)
	if err != nil {
		return err
	}
	if order.Period, err = periodFor(m, spec); err != nil {
		return err
	}
	order.Key = r.Header.Get("Idempotency-Key")
	ticket, err := m.Submit(order)
	if err != nil {
		return err
	}
	w.Header().Set("Location", "/v1/runs/"+ticket.Run().ID)
	return answerRun(w, r, ticket, wait, http.StatusAccepted)
}

func periodFor(m *fleet.Member, spec period.Spec) (pipeline.Period, error) {
	p, err := spec.In(m.Info.Location)
	if err != nil {
		return p, refuse(http.StatusBadRequest, "%v", err)
	}
	return p, nil
}

func (s *Server) getRun(w http.ResponseWriter, r *http.Request) error {
	wait, err := wantsToWait(r)
	if err != nil {
		return err
	}
	ticket, ok := s.Fleet.FindRun(r.PathValue("id"))
	if !ok {
		return refuse(http.StatusNotFound, "this run is not known here; if the server has restarted, ask for it again, which is safe")
	}
	return answerRun(w, r, ticket, wait, http.StatusOK)
}

func wantsToWait(r *http.Request) (bool, error) {
	text := r.URL.Query().Get("wait")
	wait, err := strconv.ParseBool(text)
	if err != nil && text != "" {
		return false, refuse(http.StatusBadRequest, "wait must be true or false")
	}
	return wait, nil
}

func answerRun(w http.ResponseWriter, r *http.Request, ticket *fleet.Ticket, wait bool, unfinished int) error {
	if wait && ticket.Wait(r.Context()).State != state.Done {
		return fleet.ErrStopping
	}
	run := ticket.Run()
	if run.State == state.Done {
		return reply(w, http.StatusOK, run)
	}
	return reply(w, unfinished, run)
}

// sync runs the pipelines of one source. It answers when they are done, since Cloud Run may give
// no CPU between requests, and with an error if one failed, since a scheduler reads only the status.
func (s *Server) sync(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		period.Spec
		Prefix string `json:"prefix"`
	}
	if err := s.decodeBody(w, r, &body); err != nil {
		return err
	}
	if body.Prefix == "" {
		return refuse(http.StatusBadRequest, `prefix is required, as in {"prefix": "topics/orders"}`)
	}
	var tickets []*fleet.Ticket
	for _, m := range s.Fleet.Members() {
		if m.Info.Kind == pipeline.Stream || !namesSource(body.Prefix, m.Info.Source) {
			continue
		}
		p, err := periodFor(m, body.Spec)
		if err != nil {
			return err
		}
		ticket, err := m.Submit(fleet.Order{By: fleet.ByAPI, Request: pipeline.Request{Period: p}})
		if err != nil {
			return err
		}
		tickets = append(tickets, ticket)
	}
	if len(tickets) == 0 {
		return refuse(http.StatusNotFound, "no lake or table of this server has the source %.200q", body.Prefix)
	}
	runs, err := waitForAll(r, tickets)
	if err != nil {
		return err
	}
	status := http.StatusOK
	for _, run := range runs {
		if run.Result.Outcome == pipeline.Failed && !run.Result.Throttled {
			status = http.StatusInternalServerError
		}
	}
	return reply(w, status, map[string]any{"runs": runs})
}

// namesSource reports whether prefix is the source's URL, or its path within its bucket.
func namesSource(prefix, source string) bool {
	at, err := bucket.Parse(source, "")
	prefix = strings.Trim(prefix, "/")
	return err == nil && (prefix == at.Path || prefix == at.String())
}

func waitForAll(r *http.Request, tickets []*fleet.Ticket) (runs []state.Run, err error) {
	for _, ticket := range tickets {
		run := ticket.Wait(r.Context())
		if run.State != state.Done {
			return nil, fleet.ErrStopping
		}
		runs = append(runs, run)
	}
	return runs, nil
}
