package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/yaml"
)

// format is the value of -o. The zero format is text for people.
type format string

const (
	formatJSON format = "json"
	formatYAML format = "yaml"
	formatWide format = "wide"
)

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "string" }

func (f *format) Set(text string) error {
	*f = format(strings.ToLower(strings.TrimSpace(text)))
	if *f != formatJSON && *f != formatYAML {
		return errors.New("the formats are json and yaml")
	}
	return nil
}

func (o *options) addOutputFlag(cmd *cobra.Command) {
	cmd.Flags().VarP(&o.output, "output", "o", "Output format: json or yaml.")
	formats := []string{string(formatJSON), string(formatYAML)}
	completeFlag(cmd, "output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
}

// wideFormat is the value of -o for a command that also has a wider table.
type wideFormat struct{ *format }

func (f wideFormat) Set(text string) error {
	if f.format.Set(text) != nil && *f.format != formatWide {
		return errors.New("the formats are wide, json and yaml")
	}
	return nil
}

// allowWide comes after addOutputFlag.
func (o *options) allowWide(cmd *cobra.Command) {
	flag := cmd.Flags().Lookup("output")
	flag.Value, flag.Usage = wideFormat{&o.output}, "Output format: wide, json or yaml."
}

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, complete)) // fails only for a flag that does not exist
}

// print writes result in the format of -o, or else what text, which may be nil, puts on the page.
func (o *options) print(result any, text func(*page)) error {
	var out []byte
	var err error
	switch o.output {
	case formatJSON:
		out, err = json.MarshalIndent(result, "", "  ")
		out = append(out, '\n')
	case formatYAML:
		out, err = yaml.Marshal(result)
	default:
		return writePage(o.Out, text)
	}
	if err != nil {
		return err
	}
	_, err = o.Out.Write(out)
	return err
}

func writePage(to io.Writer, text func(*page)) error {
	p := page{coloured: printers.AllowsColorOutput(to)}
	if text != nil {
		text(&p)
	}
	_, err := to.Write(p.text.Bytes())
	return err
}

// colour is a parameter of the terminal's SGR sequence.
type colour string

const (
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
)

// page collects text for people.
type page struct {
	text     bytes.Buffer
	coloured bool
}

func (p *page) line(format string, args ...any) {
	fmt.Fprintf(&p.text, format+"\n", args...)
}

func (p *page) paint(c colour, text string) string {
	if !p.coloured {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// table aligns rows, of which the first is the heading, as kubectl get does.
func (p *page) table(rows [][]string) {
	var aligned strings.Builder
	w := printers.GetNewTabWriter(&aligned)
	for _, row := range rows {
		// A disk's tags are free text, and must not steer the terminal.
		for i, cell := range row {
			row[i] = printers.EscapeTerminal(strings.Join(strings.Fields(cell), " "))
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // a buffer takes everything
	for line := range strings.Lines(aligned.String()) {
		p.line("%s", strings.TrimRight(line, " \n"))
	}
}

// notChecked ends a report with what could not be read.
func (p *page) notChecked(unchecked []string) {
	if len(unchecked) > 0 {
		p.line("")
	}
	for _, what := range unchecked {
		p.line("%s %s.", p.paint(yellow, "Not checked:"), printers.EscapeTerminal(what))
	}
}

// count words a number of things whose plural takes an s.
func count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

// orEmpty keeps an empty list from being encoded as null.
func orEmpty[T any](items []T) []T { return append([]T{}, items...) }
