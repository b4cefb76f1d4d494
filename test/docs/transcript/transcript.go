// Package transcript reads the commands that a page of the manual shows, with their output.
package transcript

import (
	"regexp"
	"slices"
	"strings"
)

// Step is one command of a page.
type Step struct {
	// Line is where the command begins.
	Line    int
	Command string
	// Output is what the page shows of its output.
	Output []string
}

var (
	hidden  = regexp.MustCompile(`^<!-- run: (.*) -->$`)
	heredoc = regexp.MustCompile(`<<'?([A-Z]+)'?`)
	// variable matches what differs between two runs: UIDs, random suffixes, and numbers with their units.
	variable = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|-[a-z0-9]{5}\b|` +
		`\b[0-9a-f]{6,}\b|(\d+(\.\d+)?(ms|[hms])?)+`)
)

// Parse returns the commands of the page's console blocks, which begin with "$ ",
// and those that prepare for them unseen, in a line <!-- run: COMMAND -->.
func Parse(page string) (steps []Step) {
	lines, inBlock := strings.Split(page, "\n"), false
	for i := 0; i < len(lines); i++ {
		switch command, isCommand := strings.CutPrefix(lines[i], "$ "); {
		case strings.HasPrefix(lines[i], "```"):
			inBlock = lines[i] == "```console"
		case hidden.MatchString(lines[i]):
			steps = append(steps, Step{Line: i + 1, Command: hidden.FindStringSubmatch(lines[i])[1]})
		case inBlock && isCommand:
			more := continuation(lines[i:])
			command = strings.Join(append([]string{command}, lines[i+1:i+1+more]...), "\n")
			steps = append(steps, Step{Line: i + 1, Command: command})
			i += more
		case inBlock && len(steps) > 0:
			steps[len(steps)-1].Output = append(steps[len(steps)-1].Output, lines[i])
		}
	}
	return steps
}

// continuation counts the lines after the first that belong to its command.
func continuation(lines []string) (n int) {
	if end := heredoc.FindStringSubmatch(lines[0]); end != nil {
		return max(slices.Index(lines, end[1]), 0)
	}
	for n+1 < len(lines) && strings.HasSuffix(lines[n], `\`) {
		n++
	}
	return n
}

// Missing returns the first line of the page that the output lacks, or "". The page
// may leave lines out, and marks that with "...", but must keep the others in order.
func (s Step) Missing(output string) string {
	printed := strings.Split(output, "\n")
	for _, shown := range s.Output {
		if form := stableForm(shown); form != "" && form != "..." {
			i := slices.IndexFunc(printed, func(line string) bool { return stableForm(line) == form })
			if i < 0 {
				return shown
			}
			printed = printed[i+1:]
		}
	}
	return ""
}

func stableForm(line string) string {
	return strings.Join(strings.Fields(variable.ReplaceAllString(line, "#")), " ")
}
