package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// consent is shared by the commands that change something.
type consent struct {
	*options
	yes, dryRun bool
}

func (c *consent) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "Do not ask.")
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "Print the plan and change nothing.")
	c.addOutputFlag(cmd)
}

// propose prints a plan, and reports whether to carry it out. A refusal is an error, so that a script stops.
// With -o, the standard output is kept for one document: the plan in a dry run, and otherwise the command's result.
func (c *consent) propose(ctx context.Context, plan any, text func(*page)) (bool, error) {
	if c.dryRun {
		return false, c.print(plan, text)
	}
	if err := writePage(c.prose(), text); err != nil {
		return false, err
	}
	if c.yes {
		return true, nil
	}
	_, _ = fmt.Fprint(c.ErrOut, "Go ahead? [y/N] ")
	// Reading a terminal takes no context, so it is left behind on an interrupt.
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.In).ReadString('\n') // the end of input is no consent
		answers <- tidy(line)
	}()
	select {
	case answer := <-answers:
		if slices.Contains([]string{"y", "yes"}, answer) {
			return true, nil
		}
	case <-ctx.Done():
	}
	return false, errors.New("nothing was changed; answer y, or give --yes")
}

// prose is where text for people goes.
func (o *options) prose() io.Writer {
	if o.output == formatJSON || o.output == formatYAML {
		return o.ErrOut
	}
	return o.Out
}

func (o *options) say(format string, args ...any) {
	_, _ = fmt.Fprintf(o.prose(), format+"\n", args...)
}

// tidy takes a name as people type it.
func tidy(text string) string { return strings.ToLower(strings.TrimSpace(text)) }
