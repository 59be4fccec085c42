// Package verify checks a campaign's folder against its checksums and its summary.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/store"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/errs"
)

// Report says what was checked and what is damaged.
type Report struct {
	Intact      bool `json:"intact"`
	Segments    int  `json:"segments"`
	Traces      int  `json:"traces"`
	Ciphertexts int  `json:"ciphertexts"`
	Images      int  `json:"images"`
	// Files counts the results and the files of hardened/ that have a checksum. Format 1 recorded none.
	Files int `json:"files"`
	// Dropped counts the traces that keep: removed on purpose.
	Dropped  int      `json:"dropped_traces"`
	Problems []string `json:"problems"`
}

type checker struct {
	store.Findings
	images, files, dropped int
	// counted has the traces that each folder of segments holds, or held before they were dropped.
	counted map[string]int
	// captures are the folders of segments, and sets the other SETs. segments counts those of all captures.
	captures, sets []string
	segments       int
}

func (c *checker) problem(format string, args ...any) {
	c.Problems = append(c.Problems, fmt.Sprintf(format, args...))
}

// Folder checks every segment under dir: a campaign's folder, any part of one, or a SET that we wrote.
// Damage goes into the report; the error is for a folder that cannot be checked at all. Progress may be nil.
func Folder(ctx context.Context, dir string, progress func(share float64)) (*Report, error) {
	dir = filepath.Clean(dir)
	if _, err := os.ReadDir(dir); err != nil {
		return nil, errs.BadInput(fmt.Errorf("want a campaign's folder: %w", err))
	}
	c := &checker{counted: map[string]int{}}
	// Read first: a running campaign only adds to what its summary counts.
	summary, err := result.Folder(dir).ReadSummary()
	switch {
	case errors.Is(err, errs.ErrInput):
		return nil, err
	case errors.Is(err, fs.ErrNotExist):
		if exists(result.Folder(dir).SettingsPath()) && exists(filepath.Join(dir, "cycles")) {
			c.problem("%s is missing", filepath.Join(dir, "summary.json"))
		}
	case err != nil:
		c.problem("%v", err)
	}
	c.walk(dir, 0)
	if err := c.checkSets(ctx, progress); err != nil {
		return nil, err
	}
	if summary != nil {
		for _, cycle := range summary.Cycles {
			c.checkCycle(result.Folder(dir), &cycle)
		}
		c.checkFiles(result.Folder(dir), summary)
		if summary.Verdict != nil {
			c.checkCaptures(filepath.Join(dir, "verdict"), summary.Verdict.Tally)
		}
	} else if c.Segments+len(c.counted)+len(c.Problems) == 0 {
		return nil, errs.BadInputf(
			"%s has nothing with a checksum: give a campaign's folder, or a SET that leakloop wrote", dir)
	}
	return &Report{
		Intact: len(c.Problems) == 0, Segments: c.Segments, Traces: c.Traces, Ciphertexts: c.Ciphertexts,
		Images: c.images, Files: c.files, Dropped: c.dropped, Problems: append([]string{}, c.Problems...),
	}, nil
}

// blames reports whether some problem names dir or what is in it.
func (c *checker) blames(dir string) bool {
	return slices.ContainsFunc(c.Problems, func(problem string) bool { return strings.Contains(problem, dir) })
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// maxDepth is well beyond the deepest segments of a campaign, and ends a loop of links.
const maxDepth = 6

// walk finds the traces under dir.
func (c *checker) walk(dir string, depth int) {
	dropped, err := tracefile.Dropped(dir)
	numbers, errNumbers := tracefile.SegmentNumbers(dir)
	_, errManifest := tracefile.ReadManifest(dir)
	switch {
	case dropped != nil:
		c.counted[dir], c.dropped = dropped.Stored, c.dropped+dropped.Stored
	case err != nil || errNumbers != nil:
		c.problem("%v", cmp.Or(err, errNumbers))
	case len(numbers) > 0:
		c.captures, c.segments = append(c.captures, dir), c.segments+len(numbers)
	case !errors.Is(errManifest, fs.ErrNotExist):
		c.sets = append(c.sets, dir)
	case depth < maxDepth:
		entries, _ := os.ReadDir(dir) // it was read just now
		for _, e := range entries {
			// Traces may be linked from another disk. Hidden folders are half-written, and an upload is not ours.
			inner := filepath.Join(dir, e.Name())
			info, err := os.Stat(inner)
			if err == nil && info.IsDir() && !strings.HasPrefix(e.Name(), ".") && e.Name() != "upload" {
				c.walk(inner, depth+1)
			}
		}
	}
}

// checkSets checks all the traces that walk has found.
func (c *checker) checkSets(ctx context.Context, progress func(share float64)) error {
	if progress != nil {
		c.Checked = func() { progress(min(1, float64(c.Segments)/float64(c.segments))) }
	}
	for _, dir := range c.captures {
		before, known := c.Traces, len(c.Problems)
		if err := c.Verify(ctx, dir); err != nil {
			return err
		}
		// Only the index shows that the last segment of an unfinished capture is lost.
		if _, lost := tracefile.IndexSegments(dir); lost != nil && len(c.Problems) == known {
			c.problem("%v", lost)
		}
		c.counted[dir] = c.Traces - before
	}
	for _, dir := range c.sets {
		if err := c.VerifySet(ctx, dir); err != nil {
			return err
		}
	}
	return nil
}

// checkCaptures compares all the traces under dir with their tally, which shows a lost last segment.
func (c *checker) checkCaptures(dir string, tally capture.Tally) {
	held := 0
	for path, traces := range c.counted {
		if strings.HasPrefix(path, dir+string(filepath.Separator)) {
			held += traces
		}
	}
	if held != tally.Stored && !c.blames(dir) {
		c.problem("%s has %d traces in all its captures, and summary.json counts %d", dir, held, tally.Stored)
	}
}

func (c *checker) checkCycle(folder result.Folder, cycle *result.Cycle) {
	dir := folder.CycleDir(cycle.Index)
	segments := filepath.Join(dir, "segments")
	if held := c.counted[segments]; held != cycle.Traces && !c.blames(segments) {
		c.problem("%s has %d traces, and summary.json counts %d", segments, held, cycle.Traces)
	} else {
		c.checkCaptures(dir, cycle.Tally)
	}
	if own, err := result.ReadJSON[result.Cycle](filepath.Join(dir, "result.json")); err != nil {
		c.problem("%v", err)
	} else if own.Traces != cycle.Traces || own.FirmwareSHA256 != cycle.FirmwareSHA256 {
		c.problem("%s disagrees with summary.json", filepath.Join(dir, "result.json"))
	}
	if _, err := folder.ReadDetail(cycle.Index); err != nil {
		c.problem("%v", err)
	}
	if cycle.FirmwareSHA256 == "" { // a replay, or whatever was on the board
		return
	}
	c.images++
	c.checkSum(folder.ImagePath(cycle.Index), cycle.FirmwareSHA256)
}

func (c *checker) checkSum(path, want string) {
	if sum, err := result.Checksum(path); err != nil {
		c.problem("%v", err)
	} else if sum != want {
		c.problem("%s does not have the SHA-256 that summary.json gives", path)
	}
}

// checkFiles checks the files that the summary lists, and that hardened/ has no others and the verdict's image.
func (c *checker) checkFiles(folder result.Folder, summary *result.Summary) {
	listed := map[string]bool{}
	for _, file := range summary.Files {
		if !filepath.IsLocal(file.Path) {
			c.problem("summary.json lists %q, which is outside the folder", file.Path)
			continue
		}
		path := filepath.Join(string(folder), file.Path)
		listed[path] = true
		c.checkSum(path, file.SHA256)
		c.files++
	}
	entries, _ := os.ReadDir(folder.HardenedDir()) // a listed file that is gone is a problem already
	if v := summary.Verdict; len(entries) > 0 && v != nil && v.Cycle < len(summary.Cycles) {
		c.checkSum(filepath.Join(folder.HardenedDir(), "firmware.elf"), summary.Cycles[v.Cycle].FirmwareSHA256)
	}
	for _, entry := range entries {
		path := filepath.Join(folder.HardenedDir(), entry.Name())
		if len(listed) > 0 && summary.State == result.Done && !entry.IsDir() && !listed[path] {
			c.problem("%s is not among the files that the campaign wrote", path)
		}
	}
}
