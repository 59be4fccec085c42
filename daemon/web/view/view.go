// Package view holds what the live page and the report share: the stylesheet,
// the scripts that draw charts and the shaded listing, and the data they take.
package view

import (
	"crypto/sha256"
	_ "embed" // the stylesheet and scripts
	"encoding/base64"
	"html/template"
	"strings"
)

var (
	//go:embed assets/style.css
	style string
	//go:embed assets/dom.js
	domScript string
	//go:embed assets/chart.js
	chartScript string
	//go:embed assets/figures.js
	figuresScript string
	//go:embed assets/listing.js
	listingScript string
	//go:embed assets/explorer.js
	explorerScript string
)

// Assets are a page's one stylesheet and one script, to be placed inline.
type Assets struct {
	Style  template.CSS
	Script template.JS
}

// NewAssets adds a page's own stylesheet and script to the shared ones.
func NewAssets(ownStyle, ownScript string) Assets {
	script := strings.Join(
		[]string{`"use strict";`, domScript, chartScript, figuresScript, listingScript, explorerScript, ownScript},
		"\n")
	return Assets{template.CSS(style + ownStyle), template.JS(script)}
}

// Policy is a Content-Security-Policy under which the given assets run, and nothing else runs or loads.
func Policy(pages ...Assets) string {
	var scripts, styles string
	for _, page := range pages {
		scripts += hash(string(page.Script))
		styles += hash(string(page.Style))
	}
	return "default-src 'none'; script-src" + scripts + "; style-src" + styles +
		"; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
}

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return " 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
