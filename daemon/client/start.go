package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"

	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/config"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/internal/errs"
)

// Start queues a campaign, or returns the one that the same request started under the same key, if that is not empty.
func (c *Client) Start(ctx context.Context, r config.Outgoing, idempotencyKey string) (*result.Summary, error) {
	if r.Bench != "" {
		bench, err := c.Bench(ctx)
		if err != nil {
			return nil, err
		}
		if bench.Digest != r.Bench {
			return nil, errs.BadInputf("a request cannot set bench:, and these settings differ from the daemon's "+
				"own (%s): leave that section out", bench.Kind)
		}
	}
	var body bytes.Buffer
	f := multipart.NewWriter(&body)
	if r.Upload != "" {
		var err error
		if r.Build, err = upload(f, r.Upload, r.Build); err != nil {
			return nil, errs.BadInput(fmt.Errorf("campaign.firmware: %w", err))
		}
	}
	text, err := r.Text()
	if err := errors.Join(err, f.WriteField(api.FieldSettings, string(text)), f.Close()); err != nil {
		return nil, err
	}
	// With Expect, a refusal for size or token arrives as an answer, not as a connection cut in mid-upload.
	header := http.Header{"Content-Type": {f.FormDataContentType()}, "Expect": {"100-continue"}}
	if idempotencyKey != "" {
		header.Set(api.IdempotencyHeader, idempotencyKey)
	}
	return decode[result.Summary](c.send(ctx, http.MethodPost, "campaigns", header, &body))
}

// upload sends the very files that a local campaign would build from, and returns how the daemon is to build them.
func upload(form *multipart.Writer, local string, build firmware.Build) (firmware.Build, error) {
	field, files, build, err := pack(local, build)
	if err != nil {
		return build, err
	}
	for _, file := range files {
		part, err := form.CreateFormFile(field, file.Name)
		if err != nil {
			return build, err
		}
		if _, err := part.Write(file.Data); err != nil {
			return build, err
		}
	}
	return build, nil
}

func pack(local string, build firmware.Build) (field string, files []firmware.File, packed firmware.Build, err error) {
	if firmware.IsImage(local) {
		data, err := os.ReadFile(local)
		return api.FieldImage, []firmware.File{{Name: filepath.Base(local), Data: data}}, packed, err
	}
	source, err := build.Load(local)
	if err == nil {
		files, packed, err = source.Pack()
	}
	return api.FieldSource, files, packed, err
}
