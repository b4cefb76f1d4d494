package simulation

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"
)

// trace records a run. Lines are formatted only if it fails.
type trace struct {
	began time.Time
	mu    sync.Mutex
	lines []line
}

type line struct {
	at     time.Duration
	format string
	args   []any
}

func (t *trace) add(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines = append(t.lines, line{time.Since(t.began), format, args})
}

var (
	claimName = regexp.MustCompile(`pvc-\d\d`)
	noise     = strings.NewReplacer("projects/sandbox/", "", "us-central1-", "", clusterName+"-dynamic-", "", "<nil>", "")
)

// about returns the story so far, without what concerns only other claims.
func (t *trace) about(subject string) string {
	const most = 150
	t.mu.Lock()
	defer t.mu.Unlock()
	var story []string
	for _, l := range t.lines {
		text := noise.Replace(fmt.Sprintf(l.format, l.args...))
		if named := claimName.FindString(text); named == "" || named == claimName.FindString(subject) {
			story = append(story, fmt.Sprintf("%9.3f %s", l.at.Seconds(), text))
		}
	}
	if len(story) > 2*most {
		story = append(append(story[:most], "..."), story[len(story)-most+1:]...)
	}
	return strings.Join(story, "\n")
}

// violation is a broken guarantee.
type violation struct{ kind, detail, story string }

// fail keeps the first violation and ends the run.
func (w *world) fail(kind, subject, format string, args ...any) {
	w.firstFailure.Do(func() {
		w.violation = &violation{kind, fmt.Sprintf(format, args...), w.trace.about(subject)}
		w.stop()
	})
}
