// Package docs checks that the manual points at things that exist.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	repository = os.DirFS("../..")
	link       = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInSlug  = regexp.MustCompile(`[^a-z0-9 _-]`)
	pagePath   = regexp.MustCompile(`[^/](docs/[\w/-]+\.md)`)
	testName   = regexp.MustCompile("`((?:Test|Fuzz|Benchmark)[A-Z]\\w+)`")
)

// files returns the text of each file whose name has this ending.
func files(t *testing.T, ending string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case (name == ".git" || name == "bin" || name == "dist") && entry.IsDir():
			return fs.SkipDir
		case err != nil || !strings.HasSuffix(name, ending):
			return err
		}
		text, err := fs.ReadFile(repository, name)
		texts[name] = string(text)
		return err
	})
	if err != nil || len(texts) == 0 {
		t.Fatalf("found %d files ending in %s: %v", len(texts), ending, err)
	}
	return texts
}

func hasHeading(page, anchor string) bool {
	for _, h := range heading.FindAllStringSubmatch(page, -1) {
		if strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := files(t, ".md")
	for name, text := range pages {
		for _, l := range link.FindAllStringSubmatch(text, -1) {
			target, anchor := name, l[2]
			if l[1] != "" {
				target = path.Join(path.Dir(name), l[1])
			}
			if _, err := fs.Stat(repository, target); err != nil || (anchor != "" && !hasHeading(pages[target], anchor)) {
				t.Errorf("%s: %s leads nowhere", name, l[0])
			}
		}
	}
}

func TestPagesThatMessagesAndCommentsNameExist(t *testing.T) {
	for _, ending := range []string{".go", ".yaml", ".tpl", ".md"} {
		for name, text := range files(t, ending) {
			for _, cited := range pagePath.FindAllStringSubmatch(text, -1) {
				if _, err := fs.Stat(repository, cited[1]); err != nil {
					t.Errorf("%s names %s, which does not exist", name, cited[1])
				}
			}
		}
	}
}

func TestCitedTestsExist(t *testing.T) {
	var source strings.Builder
	for _, text := range files(t, "_test.go") {
		source.WriteString(text)
	}
	for name, text := range files(t, ".md") {
		for _, cited := range testName.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(source.String(), "func "+cited[1]+"(") {
				t.Errorf("%s cites %s, which does not exist", name, cited[1])
			}
		}
	}
}
