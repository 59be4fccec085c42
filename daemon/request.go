package daemon

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/config"
)

const (
	// uploadDir is where in a campaign's folder its upload lies.
	uploadDir = "upload"
	// maxBodyBytes leaves room around a full upload for the settings and for each file's header.
	maxBodyBytes = api.MaxUploadBytes + 8<<20
	maxSets      = 200
)

// request is a request for a campaign, whose upload has been unpacked into a folder.
type request struct {
	settings []byte
	sets     []string
	// firmware is the upload's path within the folder, and field the kind of upload; both are empty without one.
	firmware, field string

	dir   string
	files map[string][sha256.Size]byte
	// textBytes and uploadBytes count what has been taken.
	textBytes, uploadBytes int64
}

// readRequest reads a body that is either settings alone or a multipart form.
func readRequest(r *http.Request, dir string) (*request, error) {
	req := &request{dir: dir, files: map[string][sha256.Size]byte{}}
	kind, parameters, err := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if err != nil || kind != "multipart/form-data" {
		req.settings, err = req.text(r.Body)
		return req, unreadable(err)
	}
	// The form's reader takes some cuts for a proper end, which would start a campaign on half its
	// sources. With this, io.EOF can come only from the closing boundary.
	form := multipart.NewReader(io.MultiReader(r.Body, strings.NewReader("\r\n"), cutShort{}), parameters["boundary"])
	for {
		part, err := form.NextPart()
		if errors.Is(err, io.EOF) {
			return req, nil
		} else if err == nil {
			err = req.part(part)
		}
		if err != nil {
			return nil, unreadable(err)
		}
	}
}

type cutShort struct{}

func (cutShort) Read([]byte) (int, error) { return 0, io.ErrUnexpectedEOF }

// unreadable blames the request for an error, unless it is explained already or came from the disk.
func unreadable(err error) error {
	_, explained := errors.AsType[*api.Error](err)
	_, disk := errors.AsType[*fs.PathError](err)
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return errUploadSize()
	} else if err == nil || explained || disk {
		return err
	}
	return refuse(http.StatusBadRequest,
		"the request is cut short or malformed: send settings alone, or a multipart form")
}

func errUploadSize() error {
	return refuse(http.StatusRequestEntityTooLarge,
		"an upload may hold %d MiB and %d files: send only the cipher's sources", api.MaxUploadBytes>>20,
		api.MaxUploadFiles)
}

func (req *request) text(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, config.MaxBytes-req.textBytes+1))
	if req.textBytes += int64(len(text)); req.textBytes > config.MaxBytes || len(req.sets) >= maxSets {
		return nil, refuse(http.StatusRequestEntityTooLarge, "settings may take %d MiB and %d overrides",
			config.MaxBytes>>20, maxSets)
	}
	return text, err
}

func (req *request) part(part *multipart.Part) (err error) {
	field := part.FormName()
	switch field {
	case api.FieldSettings:
		if req.settings != nil {
			return refuse(http.StatusBadRequest, "the form has settings twice: keep one")
		}
		req.settings, err = req.text(part)
		return err
	case api.FieldSet:
		set, err := req.text(part)
		req.sets = append(req.sets, string(set))
		return err
	case api.FieldSource, api.FieldArchive, api.FieldImage:
	default:
		return refuse(http.StatusBadRequest,
			"the form has an unknown field: use settings, set, source, archive or image")
	}
	if req.field != "" && (field != req.field || field != api.FieldSource) {
		return refuse(http.StatusBadRequest, "upload one firmware: source files, one archive or one image")
	}
	req.field, req.firmware = field, uploadDir
	// part.FileName would drop the folders.
	_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
	switch field {
	case api.FieldArchive:
		return req.unpack(part)
	case api.FieldImage:
		req.firmware = path.Join(uploadDir, disposition["filename"])
	}
	return req.save(disposition["filename"], part)
}

func (req *request) unpack(r io.Reader) error {
	unzipped, err := gzip.NewReader(r)
	if errors.Is(err, gzip.ErrHeader) {
		return refuse(http.StatusBadRequest, "the archive is not a .tar.gz: make it with tar -czf FILE -C FOLDER .")
	} else if err != nil {
		return err
	}
	// Headers and folders are no files, so the whole stream needs a bound of its own.
	bounded := http.MaxBytesReader(nil, unzipped, maxBodyBytes)
	for archive := tar.NewReader(bounded); ; {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			_, err = io.Copy(io.Discard, bounded) // gzip's checksum comes last
			return err
		case err != nil:
			return err
		case header.Typeflag == tar.TypeReg:
			if err := req.save(header.Name, archive); err != nil {
				return err
			}
		case header.Typeflag != tar.TypeDir && header.Typeflag != tar.TypeXGlobalHeader:
			return refuse(
				http.StatusBadRequest,
				"%.100q in the archive is a link or a device: pack plain files, as tar --dereference "+
					"--hard-dereference does",
				header.Name,
			)
		}
	}
}

// save stores one file. Nothing but plain files and folders is ever made, so a local name cannot lead outside.
func (req *request) save(name string, content io.Reader) error {
	clean := path.Clean(name)
	if !filepath.IsLocal(name) || clean == "." ||
		strings.ContainsFunc(name, func(r rune) bool { return r == '\\' || unicode.IsControl(r) }) {
		return refuse(http.StatusBadRequest,
			"cannot take a file named %.100q: name it by its path inside the folder, with / between folders", name)
	}
	if len(clean) > api.MaxPathBytes || strings.Count(clean, "/") >= api.MaxPathDepth {
		return refuse(http.StatusBadRequest, "the path %.100q is over %d bytes or %d folders deep", name,
			api.MaxPathBytes, api.MaxPathDepth)
	}
	if len(req.files) == api.MaxUploadFiles {
		return errUploadSize()
	}
	full := filepath.Join(req.dir, uploadDir, clean)
	var file *os.File
	err := os.MkdirAll(filepath.Dir(full), 0o750)
	if err == nil {
		file, err = os.OpenFile(full, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	}
	if errors.Is(err, fs.ErrExist) || errors.Is(err, syscall.ENOTDIR) {
		return refuse(http.StatusBadRequest, "the upload uses the name %.100q twice", clean)
	} else if err != nil {
		return err
	}
	defer file.Close()
	sum := sha256.New()
	n, err := io.Copy(io.MultiWriter(file, sum), io.LimitReader(content, api.MaxUploadBytes-req.uploadBytes+1))
	if req.uploadBytes += n; req.uploadBytes > api.MaxUploadBytes {
		return errUploadSize()
	}
	req.files[clean] = [sha256.Size]byte(sum.Sum(nil))
	return err
}

// digest is the same for two requests that ask for the same, however their files were ordered or packed.
func (req *request) digest() string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q %q", req.settings, req.sets, req.firmware)
	for _, name := range slices.Sorted(maps.Keys(req.files)) {
		fmt.Fprintf(sum, " %q %x", name, req.files[name])
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}
