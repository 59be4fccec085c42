// Package webtest drives headless Chromium, for tests of the page and the report.
package webtest

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/leakloop/leakloop/internal/testenv"
)

// patience is for a busy machine; nothing here takes a second on an idle one.
const patience = 2 * time.Minute

// Browser lasts as long as the test that made it.
type Browser struct {
	ctx context.Context // chromedp names a browser or a tab by its context
}

// NewBrowser starts Chromium.
func NewBrowser(t *testing.T) Browser {
	// chromedp adds --no-sandbox when it runs as root.
	ctx, cancel := chromedp.NewContext(context.Background(), chromedp.WithAllocatorOptions(
		chromedp.ExecPath(testenv.Tool(t, "chromium")),
		chromedp.DisableGPU,
		chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.WindowSize(1400, 1000),
	))
	t.Cleanup(cancel)
	Tab{t, ctx}.Do()
	return Browser{ctx}
}

// Tab is a page in the browser.
type Tab struct {
	*testing.T
	ctx context.Context
}

// Open opens a tab, which closes when t ends.
func (b Browser) Open(t *testing.T, url string) Tab {
	tab := Tab{t, b.ctx}.child()
	tab.Do(chromedp.Navigate(url))
	return tab
}

func (b Tab) child(options ...chromedp.ContextOption) Tab {
	ctx, cancel := chromedp.NewContext(b.ctx, options...)
	ctx, end := context.WithTimeout(ctx, 3*patience)
	b.Cleanup(func() {
		cancel()
		end()
	})
	return Tab{b.T, ctx}
}

// Opened waits for a tab that this one has opened at an address with a prefix.
func (b Tab) Opened(prefix string) Tab {
	for ; ; time.Sleep(100 * time.Millisecond) {
		targets, err := chromedp.Targets(b.ctx)
		if err != nil {
			b.Fatal(err)
		}
		for _, target := range targets {
			if strings.HasPrefix(target.URL, prefix) {
				return b.child(chromedp.WithTargetID(target.TargetID))
			}
		}
	}
}

// Do takes some steps.
func (b Tab) Do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

// Bytes returns a screenshot or a printout.
func (b Tab) Bytes(action chromedp.Action[[]byte]) []byte {
	b.Helper()
	data, err := chromedp.Run(b.ctx, action)
	if err != nil {
		b.Fatal(err)
	}
	return data
}

// Click clicks with the pointer.
func (b Tab) Click(selector string) { b.Helper(); b.Do(chromedp.Click(chromedp.CSS(selector))) }

// Fill sets a field, and tells the page as typing would.
func (b Tab) Fill(selector, text string) {
	b.Helper()
	b.Until(fmt.Sprintf(`(field => field.checkVisibility() && (field.value = %q, true) &&
		["input", "change"].map(type => field.dispatchEvent(new Event(type, {bubbles: true})))
	)(document.querySelector(%q))`, text, selector))
}

// Until waits for an expression to be true, and returns it as text.
func (b Tab) Until(expression string) string {
	b.Helper()
	for end := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		// It fails while the page loads.
		text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String(("+expression+") || '')"))
		if err == nil && text != "" {
			return text
		} else if time.Now().After(end) {
			body, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
			b.Fatalf("never true: %s (%v)\n%.2000s", expression, err, body)
		}
	}
}

// Want fails unless an expression has a value now.
func (b Tab) Want(expression, want string) {
	b.Helper()
	got, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	if err != nil || got != want {
		b.Errorf("%s\nis %q (%v), want %q", expression, got, err, want)
	}
}
