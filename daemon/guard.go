package daemon

import (
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/web"
	"github.com/leakloop/leakloop/internal/errs"
)

func refuse(status int, format string, args ...any) error {
	return &api.Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// guard stands before every route, known or not.
func (s *server) guard(next http.Handler) http.Handler {
	policy := web.Policy() + "; frame-ancestors 'none'"
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		switch {
		case !s.knownHost(r):
			s.fail(w, refuse(http.StatusForbidden,
				"the daemon does not answer to this host name: use its address, or start it with --host NAME"))
		case crossOrigin(r):
			s.fail(w, refuse(http.StatusForbidden, "requests from another site's pages are refused"))
		case r.URL.Path == "/metrics" || r.URL.Path == "/healthz" || s.hasToken(r):
			next.ServeHTTP(w, r)
		default:
			header.Set("WWW-Authenticate", `Bearer realm="leakloop"`)
			if r.URL.Path == "/" {
				// A browser cannot send the token until the page, which holds no data, has asked for it.
				s.writePage(w, http.StatusUnauthorized)
				return
			}
			s.fail(w, refuse(http.StatusUnauthorized,
				"the token is missing or wrong: it is in the file %q of the daemon's state folder", api.TokenFile))
		}
	})
}

// knownHost defeats DNS rebinding, in which another site points its own name at this
// machine. An address cannot be rebound, and under TLS the certificate settles the name.
func (s *server) knownHost(r *http.Request) bool {
	host := (&url.URL{Host: r.Host}).Hostname()
	_, err := netip.ParseAddr(host)
	return err == nil || r.TLS != nil ||
		slices.ContainsFunc(s.hosts, func(name string) bool { return strings.EqualFold(name, host) })
}

// crossOrigin reports whether another site's page made the request, other than by a link to the live page.
func crossOrigin(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" && origin != "http://"+r.Host && origin != "https://"+r.Host {
		return true
	}
	link := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document" &&
		(r.URL.Path == "/" || r.URL.Path == "/metrics")
	site := r.Header.Get("Sec-Fetch-Site")
	return !link && (site == "cross-site" || site == "same-site")
}

// hasToken looks at the header alone: a URL ends up in logs, and a cookie goes to every port of the host.
func (s *server) hasToken(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare([]byte(token), []byte(s.state.token)) == 1
}

func (s *server) fail(w http.ResponseWriter, err error) {
	refusal := api.Error{Status: http.StatusInternalServerError, Message: err.Error()}
	if known, ok := errors.AsType[*api.Error](err); ok {
		refusal.Status = known.Status
	} else if isFull(err) {
		refusal.Status = http.StatusInsufficientStorage
	} else if errors.Is(err, errs.ErrInput) {
		refusal.Status = http.StatusBadRequest
	} else if errors.Is(err, fs.ErrNotExist) {
		refusal = api.Error{Status: http.StatusNotFound, Message: "the campaign has no such file, or not yet"}
	} else {
		s.Logger.Error("request failed", "error", err)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(refusal.Status)
	_ = json.NewEncoder(w).Encode(refusal) // the client has gone
}
