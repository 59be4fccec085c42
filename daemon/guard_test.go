package daemon

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/campaign"
	"github.com/leakloop/leakloop/daemon/client"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/daemon/web/view"
	"github.com/leakloop/leakloop/internal/errs"
)

func TestEveryRouteButTwoNeedsTheToken(t *testing.T) {
	r := newRig(t)
	id := r.post(http.StatusCreated, strings.NewReader("campaign: {name: private}"))
	r.expectTurn(id)
	token, fill := r.state.token, strings.NewReplacer("{id}", id, "{cycle}", "0", "{$}", "")
	for _, pattern := range append(slices.Collect(maps.Keys(r.routes())), "GET /unknown", "GET /metrics/../api/v1/campaigns", "DELETE /api/v1/campaigns") {
		method, path, _ := strings.Cut(fill.Replace(pattern), " ")
		want := http.StatusUnauthorized
		if path == "/metrics" || path == "/healthz" {
			want = http.StatusOK
		}
		for _, wrong := range []string{"", "Bearer", "Bearer " + strings.ToLower(token), "Bearer " + token[1:], "Bearer " + token + "A", "Basic " + token} {
			response, body := r.do(method, path+"?token="+token, nil, "Authorization", wrong, "Cookie", "token="+token)
			if response.StatusCode != want || strings.Contains(body, id) || strings.Contains(body, "private") || strings.Contains(body, token) {
				t.Errorf("%s with %q: %d %.200s", pattern, wrong, response.StatusCode, body)
			}
		}
	}
	r.expectStates("running")
}

func TestOtherOriginsAndHostsAreRefused(t *testing.T) {
	s := newServer(t, t.TempDir())
	s.Hosts = []string{"bench.test"}
	r := startRig(t, s)
	for _, c := range []struct {
		status       int
		method, path string
		headers      []string
	}{
		{403, "POST", "/api/v1/campaigns", []string{"Origin", "http://other.test"}},
		{403, "POST", "/api/v1/campaigns", []string{"Origin", "null"}},
		{403, "POST", "/api/v1/campaigns", []string{"Origin", "http://127.0.0.1:1"}},
		{403, "OPTIONS", "/api/v1/campaigns", []string{"Origin", "http://other.test"}},
		{403, "GET", "/metrics", []string{"Sec-Fetch-Site", "cross-site"}},
		{403, "GET", "/", []string{"Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "iframe"}},
		{403, "GET", "/metrics", []string{"Host", "rebound.test", "Origin", "http://rebound.test"}},
		{403, "GET", "/api/v1/campaigns", []string{"Host", "localhost.rebound.test"}},
		{200, "GET", "/", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}},
		{200, "GET", "/api/v1/campaigns", []string{"Origin", r.url, "Sec-Fetch-Site", "same-origin"}},
		{200, "GET", "/api/v1/campaigns", []string{"Host", "LocalHost:9"}},
		{200, "GET", "/api/v1/campaigns", []string{"Host", "[::1]:9"}},
		{200, "GET", "/metrics", []string{"Host", "bench.test:9"}},
	} {
		response, body := r.do(c.method, c.path, nil, c.headers...)
		policy := response.Header.Get("Content-Security-Policy")
		if response.StatusCode != c.status || !strings.Contains(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%v: %d %.100s under %q", c, response.StatusCode, body, policy)
		}
	}
	r.expectStates("")
}

func TestTokenIsForTheGroupAndLastsUnlessExposed(t *testing.T) {
	r := newRig(t)
	path, first := filepath.Join(r.State, api.TokenFile), r.state.token
	if r = r.restart(); r.state.token != first {
		t.Error("a restart changed the token")
	}
	if err := os.Chmod(path, 0o644); err != nil {
		t.Fatal(err)
	}
	if r = r.restart(); r.state.token == first {
		t.Error("a token that anyone could read is still good")
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o640 {
		t.Errorf("the token's file: %v, %v", info, err)
	}
	writeFile(t, path, "\n")
	if response, _ := r.restart().do("GET", "/api/v1/campaigns", nil, "Authorization", "Bearer "); response.StatusCode != http.StatusUnauthorized {
		t.Errorf("an empty token gave %d", response.StatusCode)
	}
}

// These decisions are taken before any socket is opened, and the test opens none.
func TestPlainHTTPStaysOnLoopback(t *testing.T) {
	for listen, safe := range map[string]bool{"127.0.0.1:0": true, "[::1]:0": true, ":0": false, "0.0.0.0:0": false, "[::]:0": false} {
		for _, insecure := range []bool{false, true} {
			s := &server{Service: Service{Listen: listen, Insecure: insecure}}
			if _, _, err := s.endpoint(); (err == nil) != (safe || insecure) {
				t.Errorf("listening on %s, insecure %v: %v", listen, insecure, err)
			}
		}
	}
	if _, err := (&client.Client{URL: "http://bench.test", Token: "t"}).PageURL(); !errors.Is(err, errs.ErrInput) {
		t.Errorf("a client would send its token in the clear: %v", err)
	}
}

func TestTLS(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(err, keyErr); err != nil {
		t.Fatal(err)
	}
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	s := newServer(t, t.TempDir())
	s.TLSCert = filepath.Join(t.TempDir(), "pem")
	s.TLSKey = s.TLSCert
	writeFile(t, s.TLSCert, string(text))
	r := startRig(t, s)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	response, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}).Get(r.url + "/healthz")
	if err != nil || response.StatusCode != http.StatusOK || response.TLS == nil {
		t.Fatalf("%s: %v, %v", r.url, response, err)
	}
	response.Body.Close()
}

func TestOpenAPIDescribesTheRoutesAndMessages(t *testing.T) {
	var description struct {
		Paths      map[string]map[string]yaml.Node
		Components map[string]map[string]struct{ Properties map[string]yaml.Node }
	}
	if err := yaml.Unmarshal(api.OpenAPI, &description); err != nil {
		t.Fatal(err)
	}
	var described []string
	for path, methods := range description.Paths {
		delete(methods, "parameters")
		for method := range methods {
			described = append(described, strings.ToUpper(method)+" "+regexp.MustCompile(`^/$`).ReplaceAllLiteralString(path, "/{$}"))
		}
	}
	slices.Sort(described)
	if served := slices.Sorted(maps.Keys(new(server).routes())); !slices.Equal(described, served) {
		t.Errorf("described:\n%q\nserved:\n%q", described, served)
	}
	for _, ref := range regexp.MustCompile(`#/components/(\w+)/(\w+)`).FindAllStringSubmatch(string(api.OpenAPI), -1) {
		if _, ok := description.Components[ref[1]][ref[2]]; !ok {
			t.Errorf("%s leads nowhere", ref[0])
		}
	}
	for _, message := range []reflect.Type{
		reflect.TypeFor[api.Error](), reflect.TypeFor[api.List](), reflect.TypeFor[api.Entry](), reflect.TypeFor[api.Bench](),
		reflect.TypeFor[result.Work](), reflect.TypeFor[result.BenchTime](),
		reflect.TypeFor[api.Files](), reflect.TypeFor[campaign.Estimate](), reflect.TypeFor[result.Need](),
		reflect.TypeFor[result.Summary](), reflect.TypeFor[result.Cycle](), reflect.TypeFor[result.Verdict](),
		reflect.TypeFor[view.Curve](), reflect.TypeFor[view.Curves](), reflect.TypeFor[view.Code](),
	} {
		properties := description.Components["schemas"][message.Name()].Properties
		if len(properties) == 0 {
			t.Errorf("%s is not described", message)
		}
		for _, field := range reflect.VisibleFields(message) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			delete(properties, name)
		}
		for name := range properties {
			t.Errorf("%s has no field %s", message, name)
		}
	}
}
