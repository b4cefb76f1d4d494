//go:build linux

package main

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestReportComparesEachRowWithItsTarget(t *testing.T) {
	timed := func(value time.Duration, goal target) []figure {
		f := duration("work", value, 20*ms)
		f.target = goal
		return []figure{f}
	}
	var r report
	r.add([][]figure{timed(50*ms, target{share: 0.05}), timed(time.Second, target{})})
	r.add([][]figure{timed(51*ms, target{share: 0.05}), timed(time.Second, target{})})
	r.add([][]figure{nil, timed(4*time.Second, target{share: 0.05})})
	r.add([][]figure{timed(50*ms, target{share: 0.05}), nil})
	r.add([][]figure{
		{{work: "memory", unit: mebibytes, value: 20.5, target: target{most: 20}}}, {{absent: "not offered"}},
	})
	var got strings.Builder
	r.print(&got, []contender{{name: "A"}, {name: "B"}})
	const want = `| Work | Floor | A | B | Ratio | Target | Result |
| --- | --: | --: | --: | --: | --- | --- |
| work | 20 ms | 50 ms | 1000 ms | 0.050 | ratio ≤ 0.05 | pass |
| work | 20 ms | 51 ms | 1000 ms | 0.051 | ratio ≤ 0.05 | **miss** |
| work | 20 ms | failed | 4.0 s |  | ratio ≤ 0.05 | **miss** |
| work | 20 ms | 50 ms | failed |  | ratio ≤ 0.05 | not compared |
| memory |  | 20.5 MiB | not offered |  | ≤ 20 MiB | **miss** |
`
	if diff := cmp.Diff(want, got.String()); diff != "" {
		t.Error(diff)
	}
}
