package main

import (
	"flag"
	"io"
	"testing"
	"time"
)

func TestSweepInterval(t *testing.T) {
	const refused = -1
	for text, want := range map[string]time.Duration{
		"0": 0, "0s": 0, " 10M ": 10 * time.Minute, "10": refused, "-1m": refused, "1ms": refused, "off": refused,
	} {
		flags := flag.NewFlagSet("test", flag.ContinueOnError)
		flags.SetOutput(io.Discard)
		o := addFlags(flags)
		err := flags.Parse([]string{"--sweep-interval", text})
		if (err != nil) != (want == refused) || (err == nil && o.sweepInterval != want) {
			t.Errorf("%q gave %s, %v", text, o.sweepInterval, err)
		}
	}
}
