package daemon

import (
	"archive/zip"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/report"
	"github.com/leakloop/leakloop/daemon/result"
)

func attach(w http.ResponseWriter, name string) {
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
}

func (s *server) getFiles(w http.ResponseWriter, _ *http.Request, it *item) error {
	_, err := os.Stat(it.folder.HardenedDir())
	entry := s.queue.entry(it)
	files := api.Files{Hardened: err == nil && entry.State == result.Done, Traces: [][]string{}}
	for cycle := range entry.Cycles {
		files.Traces = append(files.Traces, storedSets(it.folder, cycle))
	}
	return writeJSON(w, http.StatusOK, files)
}

// getReport renders anew: the stored file may lag behind, or carry another version's scripts, which the policy
// would block.
func (s *server) getReport(w http.ResponseWriter, _ *http.Request, it *item) error {
	summary, err := s.queue.summary(it)
	if err != nil {
		return err
	}
	html, err := report.Render(it.folder, summary)
	if err == nil {
		attach(w, "report.html")
		write(w, http.StatusOK, "text/html; charset=utf-8", html)
	}
	return err
}

func getHardened(w http.ResponseWriter, _ *http.Request, it *item) error {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	if err := errors.Join(archive.AddFS(os.DirFS(it.folder.HardenedDir())), archive.Close()); err != nil {
		return err
	}
	attach(w, "hardened.zip")
	write(w, http.StatusOK, "application/zip", packed.Bytes())
	return nil
}

func getImage(w http.ResponseWriter, _ *http.Request, folder result.Folder, cycle int) error {
	path := folder.ImagePath(cycle)
	image, err := os.ReadFile(path)
	if err == nil {
		attach(w, filepath.Base(path))
		write(w, http.StatusOK, "application/octet-stream", image)
	}
	return err
}

// setDir is where a cycle stores one set of traces.
func setDir(folder result.Folder, cycle int, set string) string {
	if set == api.AttackSet {
		set = "segments"
	}
	return filepath.Join(folder.CycleDir(cycle), set)
}

// storedSets names the sets of a cycle whose traces were kept.
func storedSets(folder result.Folder, cycle int) []string {
	return slices.DeleteFunc(api.Sets(), func(set string) bool {
		segments, _ := tracefile.SegmentNumbers(setDir(folder, cycle, set))
		return len(segments) == 0
	})
}

func (s *server) getTraces(w http.ResponseWriter, r *http.Request, folder result.Folder, cycle int) error {
	set := cmp.Or(r.FormValue("set"), api.AttackSet)
	withKey, err := strconv.ParseBool(cmp.Or(r.FormValue("key"), "false"))
	switch {
	case err != nil || !slices.Contains(api.Sets(), set):
		return refuse(http.StatusBadRequest, "set is one of %q, and key is true or false", api.Sets())
	case !slices.Contains(storedSets(folder, cycle), set):
		return refuse(http.StatusNotFound, "cycle %d has no %s traces on disk: campaign.keep: all keeps every cycle's",
			cycle, set)
	}
	traces, err := tracefile.Open(setDir(folder, cycle, set), tracefile.Options{})
	if err != nil {
		return err
	}
	defer traces.Close()
	attach(w, set+".npz")
	w.Header().Set("Content-Type", "application/zip")
	if err := tracefile.WriteNPZ(r.Context(), patientWriter{w}, traces, withKey); err != nil {
		s.Logger.Warn("a download of traces broke off", "error", err)
		panic(http.ErrAbortHandler) // the status has gone, so only a broken connection can tell the client
	}
	return nil
}

// patientWriter lets an answer of any size take its time, as long as it moves.
type patientWriter struct{ http.ResponseWriter }

func (w patientWriter) Write(p []byte) (int, error) {
	if err := http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(transferTime)); err != nil {
		return 0, fmt.Errorf("extend the deadline: %w", err)
	}
	return w.ResponseWriter.Write(p)
}
