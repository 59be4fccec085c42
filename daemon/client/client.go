// Package client speaks to a daemon's API.
package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/errs"
)

// ErrUnreachable means that no daemon answered.
var ErrUnreachable = errors.New("cannot reach the daemon")

// Client reaches one daemon. It reads the state folder anew for each request, so it follows a daemon that restarts.
type Client struct {
	// State is the daemon's state folder, which gives the URL and the token where the fields below are empty.
	State string
	URL   string
	Token string
	// Insecure allows the token to travel to another machine without TLS.
	Insecure bool
}

// endpoint returns the daemon's URL and token.
func (c *Client) endpoint() (base, token string, err error) {
	own, _ := os.ReadFile(filepath.Join(c.State, api.URLFile)) // absent unless the daemon runs
	base = strings.TrimRight(cmp.Or(c.URL, string(bytes.TrimSpace(own))), "/")
	if token = strings.TrimSpace(c.Token); token == "" {
		text, err := os.ReadFile(filepath.Join(c.State, api.TokenFile))
		if errors.Is(err, fs.ErrPermission) {
			return "", "", fmt.Errorf("read the token: %w; join the group that owns it, and log in again", err)
		} else if err != nil {
			return "", "", fmt.Errorf(
				"no daemon has left a token in %s: run leakloop serve, name its folder with --state, or set "+
					"LEAKLOOP_TOKEN",
				c.State,
			)
		}
		token = string(bytes.TrimSpace(text))
	}
	if base == "" && c.Token == "" {
		return "", "", fmt.Errorf("%w: none is running on %s; start one with leakloop serve, or name it with --server",
			ErrUnreachable, c.State)
	}
	base = cmp.Or(base, "http://"+api.DefaultAddress)
	parsed, err := url.Parse(base)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return "", "", errs.BadInput(fmt.Errorf("--server takes a URL, such as http://%s", api.DefaultAddress))
	}
	local := parsed.Hostname() == "localhost" || net.ParseIP(parsed.Hostname()).IsLoopback() ||
		base == string(bytes.TrimSpace(own))
	if parsed.Scheme == "http" && !local && !c.Insecure {
		return "", "", errs.BadInputf(
			"the token would travel to %s in the clear: use https, or --insecure to accept that", parsed.Host)
	}
	return base, token, nil
}

// PageURL returns a link that opens the live page signed in. The token is in the fragment, which browsers do not send.
func (c *Client) PageURL() (string, error) {
	base, token, err := c.endpoint()
	return base + "/#token=" + url.QueryEscape(token), err
}

func (c *Client) send(
	ctx context.Context, method, path string, header http.Header, body io.Reader,
) (io.ReadCloser, error) {
	base, token, err := c.endpoint()
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, base+"/api/v1/"+path, body)
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, header)
	request.Header.Set("Authorization", "Bearer "+token)
	// No redirect is followed: it could take the token and the key elsewhere.
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("%w at %s: %w", ErrUnreachable, base, err)
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer response.Body.Close()
	refusal := &api.Error{Status: response.StatusCode}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(refusal) != nil || refusal.Message == "" {
		refusal.Message = fmt.Sprintf("%s answered %s", base, response.Status)
	}
	switch refusal.Status {
	case http.StatusBadRequest, http.StatusNotFound, http.StatusConflict, http.StatusRequestEntityTooLarge:
		return nil, errs.BadInput(refusal)
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, refusal)
	}
	return nil, refusal
}

func decode[T any](body io.ReadCloser, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	defer body.Close()
	value := new(T)
	if err := json.NewDecoder(body).Decode(value); err != nil {
		return nil, fmt.Errorf("%w: read its answer: %w", ErrUnreachable, err)
	}
	return value, nil
}

// Bench returns the bench's health and live figures.
func (c *Client) Bench(ctx context.Context) (*api.Bench, error) {
	return decode[api.Bench](c.send(ctx, http.MethodGet, "bench", nil, nil))
}

// List returns every campaign, oldest first.
func (c *Client) List(ctx context.Context) (*api.List, error) {
	return decode[api.List](c.send(ctx, http.MethodGet, "campaigns", nil, nil))
}

// Summary returns all that a campaign has found.
func (c *Client) Summary(ctx context.Context, id string) (*result.Summary, error) {
	return decode[result.Summary](c.send(ctx, http.MethodGet, "campaigns/"+url.PathEscape(id), nil, nil))
}

// Control asks for "pause", "resume" or "stop", and returns once that has happened.
func (c *Client) Control(ctx context.Context, id, action string) (*result.Summary, error) {
	return decode[result.Summary](c.send(ctx, http.MethodPost, "campaigns/"+url.PathEscape(id)+"/"+action, nil, nil))
}

const (
	// patience is how long Wait outlasts a daemon that is away, as for a restart or a reboot.
	patience = 10 * time.Minute
	// silence is how long a stream may say nothing; the daemon repeats itself six times as often.
	silence = time.Minute
)

// Wait follows a campaign until it ends or a fault pauses it, and returns its summary. It tells
// progress of each change, and away of each time that it loses the daemon.
func (c *Client) Wait(
	ctx context.Context, id string, progress func(api.Entry), away func(error),
) (*result.Summary, error) {
	var lost time.Time
	for {
		heard := false
		err := c.follow(ctx, id, func(e api.Entry) {
			lost, heard = time.Time{}, true
			progress(e)
		})
		var summary *result.Summary
		if err == nil {
			summary, err = c.Summary(ctx, id)
		}
		if ctx.Err() != nil {
			return nil, fmt.Errorf("stopped waiting; campaign %s goes on until leakloop stop ends it", id)
		}
		switch {
		case err == nil:
			return summary, nil
		case !errors.Is(err, ErrUnreachable), !lost.IsZero() && time.Since(lost) > patience:
			return nil, fmt.Errorf("follow campaign %s: %w", id, err)
		case lost.IsZero() && !heard: // a stream that spoke may only have given way to a newer one
			lost = time.Now()
			away(err)
		}
		_ = capture.WallClock{}.Sleep(ctx, time.Second) // the next round sees that ctx has ended
	}
}

func (c *Client) follow(ctx context.Context, id string, progress func(api.Entry)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	quiet := time.AfterFunc(silence, cancel)
	defer quiet.Stop()
	body, err := c.send(ctx, http.MethodGet, "campaigns/"+url.PathEscape(id)+"/events", nil, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, 16<<20) // a cause can hold a compiler's whole output
	for lines.Scan() {
		quiet.Reset(silence)
		var entry api.Entry
		if data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); !ok || json.Unmarshal(data, &entry) != nil {
			continue
		}
		progress(entry)
		if entry.Final() || entry.State == result.Paused && entry.Cause != api.PausedOnRequest {
			return nil
		}
	}
	return fmt.Errorf("%w: it closed the stream", ErrUnreachable)
}
