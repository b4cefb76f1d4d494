package main

import (
	"flag"
	"io"
	"slices"
	"strings"
	"testing"
)

func parse(args ...string) (*options, error) {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	o := declare(flags)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	return o, o.check(flags.Args())
}

func TestNothingIsSwitchedOnByDefault(t *testing.T) {
	if o, err := parse(); err != nil || o.Policy.Recreate || o.Policy.FailOver {
		t.Errorf("got %+v, %v", o, err)
	}
}

func TestListsAreReadAsPeopleTypeThem(t *testing.T) {
	o, err := parse("--fail-over", "--namespaces= DB, queue,", "--namespaces=shop\r", "--storage-classes=ssd")
	if err != nil || !slices.Equal(o.Policy.Namespaces, []string{"db", "queue", "shop"}) {
		t.Errorf("got %+v, %v", o, err)
	}
}

func TestBadFlagsNameTheirCause(t *testing.T) {
	for args, want := range map[string]string{
		"--recreate --namespaces=db":        "--storage-classes",
		"--fail-over --storage-classes=ssd": "--namespaces",
		"--namespaces=*":                    "no wildcards",
		"--max-failures=0":                  "at least 1",
		"--recreate-after=0s":               "at least 1s",
		"--recreate false":                  "--name=value",
	} {
		if _, err := parse(strings.Fields(args)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
