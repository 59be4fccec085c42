package daemon

import (
	"encoding/json"
	"net/http"
	"path/filepath"
	"strconv"

	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/defence"
	"github.com/leakloop/leakloop/daemon/report"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/daemon/web/view"
	"github.com/leakloop/leakloop/internal/room"
)

// handler answers a request, or returns an error before it has written anything.
type handler func(http.ResponseWriter, *http.Request) error

// routes lists every route by its pattern; api/openapi.yaml describes the same ones.
func (s *server) routes() map[string]handler {
	open := func(w http.ResponseWriter, r *http.Request) error {
		s.metrics.ServeHTTP(w, r)
		return nil
	}
	return map[string]handler{
		"GET /metrics": open,
		"GET /healthz": open,
		"GET /{$}": func(w http.ResponseWriter, _ *http.Request) error {
			s.writePage(w, http.StatusOK)
			return nil
		},
		"GET /api/v1/openapi.yaml": func(w http.ResponseWriter, _ *http.Request) error {
			write(w, http.StatusOK, "application/yaml", api.OpenAPI)
			return nil
		},
		"GET /api/v1/bench": func(w http.ResponseWriter, _ *http.Request) error {
			return writeJSON(w, http.StatusOK, s.bench())
		},
		"GET /api/v1/bench/events": func(w http.ResponseWriter, r *http.Request) error {
			return stream(s, w, r, func() (api.Bench, bool) { return s.bench(), false })
		},
		"GET /api/v1/bench/curves": func(w http.ResponseWriter, r *http.Request) error {
			return writeCurves(w, r, s.display.Live().Image.Curves)
		},
		"GET /api/v1/bench/code": func(w http.ResponseWriter, _ *http.Request) error {
			return writeJSON(w, http.StatusOK, view.NewCode(s.display.Live().Image.Code))
		},
		"GET /api/v1/campaigns": func(w http.ResponseWriter, _ *http.Request) error {
			return writeJSON(w, http.StatusOK, s.queue.list())
		},
		"POST /api/v1/campaigns":                           s.submit,
		"GET /api/v1/campaigns/{id}":                       s.campaign(s.getSummary),
		"POST /api/v1/campaigns/{id}/pause":                s.want(result.Paused),
		"POST /api/v1/campaigns/{id}/resume":               s.want(result.Running),
		"POST /api/v1/campaigns/{id}/stop":                 s.want(result.Stopped),
		"GET /api/v1/campaigns/{id}/events":                s.campaign(s.getEvents),
		"POST /api/v1/estimate":                            s.getEstimate,
		"GET /api/v1/campaigns/{id}/overview":              s.campaign(s.getOverview),
		"GET /api/v1/campaigns/{id}/files":                 s.campaign(s.getFiles),
		"GET /api/v1/campaigns/{id}/cycles/{cycle}/traces": s.cycle(s.getTraces),
		"GET /api/v1/campaigns/{id}/report":                s.campaign(s.getReport),
		"GET /api/v1/campaigns/{id}/hardened":              s.campaign(getHardened),
		"GET /api/v1/campaigns/{id}/cycles/{cycle}/curves": s.cycle(getCurves),
		"GET /api/v1/campaigns/{id}/cycles/{cycle}/code":   s.cycle(getCode),
		"GET /api/v1/campaigns/{id}/cycles/{cycle}/image":  s.cycle(getImage),
	}
}

func (s *server) handler() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range s.routes() {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := handle(w, r); err != nil && r.Context().Err() == nil {
				s.fail(w, err)
			} else if err != nil {
				s.fail(w, refuse(http.StatusServiceUnavailable, "the request was cut short: try again"))
			}
		})
	}
	return s.guard(mux)
}

// campaign looks up the path's ID in the queue, so that no request's text ever names a file.
func (s *server) campaign(handle func(http.ResponseWriter, *http.Request, *item) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		it, err := s.queue.find(r.PathValue("id"))
		if err != nil {
			return err
		}
		return handle(w, r, it)
	}
}

func (s *server) cycle(handle func(http.ResponseWriter, *http.Request, result.Folder, int) error) handler {
	return s.campaign(func(w http.ResponseWriter, r *http.Request, it *item) error {
		cycle, err := strconv.Atoi(r.PathValue("cycle"))
		if err != nil || cycle < 0 {
			return refuse(http.StatusBadRequest, "a cycle is named by its number, from 0")
		}
		return handle(w, r, it.folder, cycle)
	})
}

func (s *server) want(state result.State) handler {
	return s.campaign(func(w http.ResponseWriter, r *http.Request, it *item) error {
		if err := s.queue.want(r.Context(), it, state); err != nil {
			return err
		}
		return s.getSummary(w, r, it)
	})
}

func (s *server) getSummary(w http.ResponseWriter, _ *http.Request, it *item) error {
	summary, err := s.queue.summary(it)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, summary)
}

func (s *server) getEvents(w http.ResponseWriter, r *http.Request, it *item) error {
	return stream(s, w, r, func() (api.Entry, bool) {
		entry := s.queue.entry(it)
		return entry, entry.Final()
	})
}

func (s *server) getOverview(w http.ResponseWriter, _ *http.Request, it *item) error {
	summary, err := s.queue.summary(it)
	if err != nil {
		summary = &result.Summary{ID: it.entry.ID, State: result.Failed, Cause: err.Error()}
	}
	return writeJSON(w, http.StatusOK, report.NewOverview(summary))
}

func getCurves(w http.ResponseWriter, r *http.Request, folder result.Folder, cycle int) error {
	detail, err := folder.ReadDetail(cycle)
	if err != nil {
		return err
	}
	return writeCurves(w, r, detail.Curves)
}

func getCode(w http.ResponseWriter, _ *http.Request, folder result.Folder, cycle int) error {
	detail, err := folder.ReadDetail(cycle)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, view.NewCode(detail))
}

func writeCurves(w http.ResponseWriter, r *http.Request, curves result.Curves) error {
	points := 0
	if text := r.FormValue("points"); text != "" {
		var err error
		if points, err = strconv.Atoi(text); err != nil || points < 2 {
			return refuse(http.StatusBadRequest, "points must be a whole number, 2 or more")
		}
	}
	return writeJSON(w, http.StatusOK, view.NewCurves(curves, points))
}

func (s *server) bench() api.Bench {
	c := s.Settings.Campaign
	b := api.Bench{Version: s.Version, Kind: s.Settings.Bench.Kind, Digest: s.digest, Live: s.display.Live(),
		Defaults: api.Defaults{Firmware: filepath.Base(c.Firmware), Cycles: c.MostCycles(), Traces: c.Traces,
			Defence: string(c.Defence), Primitive: c.Primitive, Direction: c.Direction, MaxOverhead: c.MaxOverhead,
			Target: c.Target()}}
	for _, kind := range defence.Kinds() {
		b.Defaults.Defences = append(b.Defaults.Defences, string(kind))
	}
	b.Live.Summary = nil
	b.Running, b.Revision = s.queue.running()
	b.FreeBytes, _ = room.FreeDisk(s.state.campaigns()) // a folder that has gone has none
	return b
}

func (s *server) writePage(w http.ResponseWriter, status int) {
	write(w, status, "text/html; charset=utf-8", s.page)
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_, _ = w.Write(body) // the client has gone
}

func writeJSON[T any](w http.ResponseWriter, status int, value T) error {
	body, err := json.Marshal(value)
	if err == nil {
		write(w, status, "application/json", append(body, '\n'))
	}
	return err
}
