package main

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/leakloop/leakloop/internal/testenv"
)

// tab is a page in headless Chromium.
type tab struct {
	*testing.T
	ctx context.Context // chromedp names a tab by its context
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

func (b tab) click(selector string) { b.Helper(); b.do(chromedp.Click(chromedp.CSS(selector))) }

func (b tab) fill(selector, text string) {
	b.Helper()
	b.do(chromedp.WaitVisible(chromedp.CSS(selector)), chromedp.SetValue(chromedp.CSS(selector), text))
}

// until waits for an expression to be true, and returns it as text.
func (b tab) until(expression string) string {
	b.Helper()
	for end := time.Now().Add(3 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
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

// showsListing checks what the page and the report share: the name as text, shading, noise, and a peak that leads to its line.
func (b tab) showsListing() {
	b.Helper()
	b.until(fmt.Sprintf(`document.querySelector("main section:not([hidden]) h1").textContent === %q && !document.images.length`, awkwardName))
	b.until(`[".assembly .leak", ".assembly .noise", ".source .leak"].every(rows => document.querySelector(rows))`)
	b.click(".assembly .row")
	var x, y float64
	var sample int
	at := b.until(`(() => {
		const canvas = document.querySelectorAll("#explorer canvas")[1], snr = canvas.chart.series.at(-1);
		canvas.scrollIntoView({block: "center"});
		const peak = snr.y.indexOf(Math.max(...snr.y)), sample = snr.x?.[peak] ?? peak, box = canvas.getBoundingClientRect();
		return [box.left + canvas.chart.x.pixel(sample), box.top + 40, sample].join(" ");
	})()`)
	if _, err := fmt.Sscan(at, &x, &y, &sample); err != nil {
		b.Fatal(err)
	}
	b.do(chromedp.MouseClickXY(x, y))
	b.until(fmt.Sprintf(`document.querySelector(".picked").textContent.replaceAll(",", "").startsWith("sample %d:")`, sample))
	b.Log("the highest peak is", b.until(`document.querySelector(".assembly .selected.leak") && document.querySelector(".source .selected") &&
		document.querySelector(".picked").textContent`))
	b.do(chromedp.DragAndDropXY(x-20, y, x+60, y))
	b.until(`[...document.querySelectorAll("#explorer canvas")].slice(0, 2).every(({chart}) => chart.x.high - chart.x.low < chart.axis.extent[1] / 4)`)
}

func TestPageStartsACampaignAndOpensItsReport(t *testing.T) {
	s := newService(t)
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Minute)
	defer cancel()
	// chromedp adds --no-sandbox when it runs as root.
	ctx, cancel = chromedp.NewContext(ctx, chromedp.WithAllocatorOptions(chromedp.ExecPath(testenv.Tool(t, "chromium")), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.WindowSize(1400, 1000)))
	defer cancel()
	page := tab{t, ctx}

	page.do(chromedp.Navigate(s.url))
	page.fill("#token", "wrong")
	page.click("#sign-in button")
	page.until(`!document.getElementById("refused").hidden`)
	link, _ := s.run(0, "status", "--link")
	page.until(fmt.Sprintf("location.href = %q", strings.TrimSpace(link)))
	page.until(`!document.getElementById("welcome").hidden && !location.hash`)

	page.click("#new")
	page.fill("[name=name]", awkwardName)
	page.fill("#settings", "campaign: {cycles: 1000, trace: 300}")
	page.click("#start")
	page.until(`document.getElementById("form-problem").textContent.includes("campaign.traces")`)
	page.fill("#settings", "campaign: {cycles: 1000, traces: 1500, ttest_traces: 60, keep: statistics}")
	page.click("#start")

	const plot = `(({1: canvas}) => canvas.chart.series.at(-1)?.name.startsWith("live") && canvas.toDataURL())(document.querySelectorAll("#explorer canvas"))`
	page.until("window.firstPlot = " + plot)
	page.until(`(now => now && now !== firstPlot)(` + plot + `) && document.querySelectorAll("#table tbody tr").length > 1`)
	page.click("#pause")
	page.until(`document.getElementById("state").textContent === "paused" && document.getElementById("cycle").selectedOptions[0].text === "Latest cycle"`)
	page.until(`!drawing`)
	page.showsListing()
	page.until(`document.getElementById("problem").hidden`)

	page.click("#report")
	for ; ; time.Sleep(100 * time.Millisecond) {
		targets, err := chromedp.Targets(ctx)
		s.check(err)
		for _, target := range targets {
			if strings.HasPrefix(target.URL, "blob:") {
				report, cancel := chromedp.NewContext(ctx, chromedp.WithTargetID(target.TargetID))
				defer cancel()
				tab{t, report}.until(`document.querySelector(".statement").textContent.includes("is paused") && document.querySelector("#cost canvas")`)
				tab{t, report}.showsListing()
				return
			}
		}
	}
}
