package firmware

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A confined build must not read, or learn of, any file of the host. Two programs
// open files on a source's word, and neither is ever shown a word that would:
//
//   - The preprocessor's directives cannot come from macros, so checkConfined finds them
//     in the text. Its operators that take a file name can, so confinedFlags removes them.
//   - The assembler gets text whose macros and includes the noise package has already carried
//     out, on the source's own files. checkAssembly makes sure that no such directive is left.

func confinedFlags() []string {
	return []string{
		"-U_Pragma", "-U__has_include", "-U__has_include_next", "-U__has_embed",
		// After #line, quoting a line or counting its columns would read the file that it names.
		"-w", "-fno-diagnostics-show-caret", "-fno-show-column",
	}
}

// checkConfined refuses a source whose compilation could reach outside its own files.
func (t *Toolchain) checkConfined(source *Source) error {
	// Before version 10, __has_include rests on an operator that cannot be removed.
	major, _, _ := strings.Cut(t.Version[strings.LastIndexByte(t.Version, ' ')+1:], ".")
	if version, _ := strconv.Atoi(major); version < 10 {
		return fmt.Errorf("uploaded sources need GCC 10 or later on the bench, which has %s", t.Version)
	}
	plain := regexp.MustCompile(`^[\pL\pN_][\pL\pN_ .,+=()~-]*$`)
	var queue []File
	waiting := map[string][]File{} // the others, by base name
	for _, f := range source.Files {
		for part := range strings.SplitSeq(f.Name, "/") {
			if !plain.MatchString(part) || path.Ext(part) == ".gch" {
				return fmt.Errorf("the file name %q is not allowed in an upload: start it with a letter or digit, keep to plain characters, and send no precompiled header", f.Name)
			}
		}
		if f.isUnit() && path.Ext(f.Name) != ".s" {
			queue = append(queue, f)
		} else {
			waiting[path.Base(f.Name)] = append(waiting[path.Base(f.Name)], f)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		names, err := source.includesOf(queue[0])
		if err != nil {
			return err
		}
		for _, name := range names {
			queue = append(queue, waiting[path.Base(name)]...)
			delete(waiting, path.Base(name))
		}
	}
	return nil
}

// includesOf returns what f may include, under any conditions and with trigraphs on or off.
func (s *Source) includesOf(f File) ([]string, error) {
	const blank = `[ \t\f\v\x00]*`
	var (
		splice = regexp.MustCompile(`\\` + blank + `\n`)
		// A comment may stand anywhere in a directive, so its end counts as whatever could precede it.
		directive = regexp.MustCompile(`(?m)(?:(?:^|\*/)` + blank + `(?:#|%:)|\*/)` + blank + `(include_next|include|import|embed)\b`)
		operand   = regexp.MustCompile(`^` + blank + `(?:"([^"\n\\\x00]+)"|<([^>\n\\\x00]+)>)`)
		pragma    = regexp.MustCompile(`(?:GCC|\*/)` + blank + `(?:dependency|pch_preprocess)\b`)
	)
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(f.Data), "\ufeff"))
	var names []string
	for _, variant := range []string{text, strings.NewReplacer("??/", `\`, "??=", "#").Replace(text)} {
		variant = splice.ReplaceAllString(variant, "")
		if pragma.MatchString(variant) {
			return nil, fmt.Errorf("%s: an upload cannot use a pragma that names a file", f.Name)
		}
		for _, at := range directive.FindAllStringSubmatchIndex(variant, -1) {
			line, _, _ := strings.Cut(variant[at[1]:min(len(variant), at[1]+1000)], "\n")
			keyword, found := variant[at[2]:at[3]], operand.FindStringSubmatch(line)
			if found == nil || keyword != "include" || !s.mayInclude(f.Name, found[1]+found[2], found[1] != "") {
				return nil, fmt.Errorf("%s: `#%s%s` is not allowed: an upload can #include, by a plain name, only its own files and the standard headers", f.Name, keyword, line)
			}
			names = append(names, found[1]+found[2])
		}
	}
	return names, nil
}

// mayInclude allows a name that stays below whichever folder is searched, or that
// climbs from the including file, where the search starts, to a file of the source.
func (s *Source) mayInclude(from, name string, quoted bool) bool {
	// A trigraph, or a * that could end a comment, would let the compiler read another name than we do.
	if path.IsAbs(name) || strings.ContainsAny(name, "?*") {
		return false
	}
	if !slices.Contains(strings.Split(name, "/"), "..") {
		return true
	}
	target := path.Join(path.Dir(from), name)
	_, exists := s.file(target)
	return quoted && name == path.Clean(name) && filepath.IsLocal(target) && exists
}

// checkAssembly refuses text in which the assembler could find a directive that opens a file or
// makes new text. It takes a name in quotes for a directive too, even in pieces.
func checkAssembly(text string) error {
	forbidden := regexp.MustCompile(`(?i)\.(incbin|include|macro|altmacro|mri|ire?pc?|rept?)\b|/\*|\x00`)
	joined := regexp.MustCompile(`"\s*"|\\`).ReplaceAllString(text, "")
	for _, variant := range []string{text, joined} {
		if found := forbidden.FindString(variant); found != "" {
			return errors.New("an upload's assembly cannot have " + strconv.Quote(found) + " in this place")
		}
	}
	return nil
}
