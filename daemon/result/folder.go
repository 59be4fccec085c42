package result

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/leakloop/leakloop/internal/errs"
)

// Folder is the path of a campaign's folder.
type Folder string

// SettingsPath is the campaign's settings, key included.
func (f Folder) SettingsPath() string { return filepath.Join(string(f), "campaign.yaml") }

// ReportPath is the self-contained report.
func (f Folder) ReportPath() string { return filepath.Join(string(f), "report.html") }

// CycleDir holds everything about one cycle.
func (f Folder) CycleDir(cycle int) string {
	return filepath.Join(string(f), "cycles", fmt.Sprintf("%03d", cycle))
}

// ImagePath is the file that a cycle measured: an ELF file, unless the firmware came in another format.
func (f Folder) ImagePath(cycle int) string {
	entries, _ := os.ReadDir(f.CycleDir(cycle))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "firmware.") {
			return filepath.Join(f.CycleDir(cycle), entry.Name())
		}
	}
	return filepath.Join(f.CycleDir(cycle), "firmware.elf")
}

// HardenedDir holds the best build, ready to link into a product.
func (f Folder) HardenedDir() string { return filepath.Join(string(f), "hardened") }

// SummaryPath is summary.json.
func (f Folder) SummaryPath() string { return filepath.Join(string(f), "summary.json") }

// DetailPath is a cycle's curves and listing.
func (f Folder) DetailPath(cycle int) string { return filepath.Join(f.CycleDir(cycle), "detail.json") }

// CycleFiles lists the JSON files that a cycle has.
func (f Folder) CycleFiles(cycle int) (paths []string) {
	names, _ := fs.Glob(os.DirFS(f.CycleDir(cycle)), "*.json") // the pattern is sound
	for _, name := range names {
		paths = append(paths, filepath.Join(f.CycleDir(cycle), name))
	}
	return paths
}

// ReadSummary reads summary.json, and refuses a folder of a newer format.
func (f Folder) ReadSummary() (*Summary, error) {
	// A newer format may not parse as a Summary at all, so its number is read alone.
	version, err := ReadJSON[struct{ Format int }](f.SummaryPath())
	if err != nil {
		return nil, err
	}
	if version.Format > Format {
		return nil, errs.BadInputf(
			"%s has format %d, and this leakloop reads up to format %d: upgrade leakloop", f, version.Format, Format)
	}
	s, err := ReadJSON[Summary](f.SummaryPath())
	if err == nil {
		s.migrate()
	}
	return s, err
}

// WriteSummary replaces summary.json.
func (f Folder) WriteSummary(s *Summary) error { return WriteJSON(f.SummaryPath(), s) }

// ReadDetail reads a cycle's detail.json.
func (f Folder) ReadDetail(cycle int) (*Detail, error) { return ReadJSON[Detail](f.DetailPath(cycle)) }

// WriteCycle stores a finished cycle's result.json and detail.json.
func (f Folder) WriteCycle(c *Cycle, d *Detail) error {
	data, err := json.Marshal(d) // not indented, which would take a line for each sample
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(f.DetailPath(c.Index), data, 0o640); err != nil {
		return err
	}
	return WriteJSON(filepath.Join(f.CycleDir(c.Index), "result.json"), c)
}

// ReadJSON reads a file that WriteJSON wrote.
func ReadJSON[T any](path string) (*T, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	value := new(T)
	if err := json.Unmarshal(data, value); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return value, nil
}

// WriteJSON replaces a file atomically, leaving it readable by owner and group alone.
func WriteJSON[T any](path string, value *T) error {
	data, err := json.MarshalIndent(value, "", " ")
	if err != nil {
		return fmt.Errorf("encode %s: %w", path, err)
	}
	return renameio.WriteFile(path, append(data, '\n'), 0o640)
}
