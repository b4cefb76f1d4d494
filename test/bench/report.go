//go:build linux

package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

type unit int

const (
	milliseconds unit = iota
	calls
	mebibytes
)

// figure is one measurement of one driver.
type figure struct {
	work         string
	unit         unit
	value, floor float64
	// calls, if not zero, is shown after a time.
	calls int
	// absent stands in for the value if the driver could not do the work.
	absent string
	target target
}

// target is a share of the incumbent's figure, or an absolute limit, or neither.
type target struct{ share, most float64 }

func duration(work string, value, floor time.Duration) figure {
	return figure{work: work, unit: milliseconds, value: float64(value) / float64(ms), floor: float64(floor) / float64(ms)}
}

func (u unit) format(value float64) string {
	short := strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0")
	switch {
	case u == calls:
		return short
	case u == mebibytes:
		return short + " MiB"
	case value >= 3000:
		return fmt.Sprintf("%.1f s", value/1000)
	case value >= 10:
		return fmt.Sprintf("%.0f ms", value)
	}
	return short + " ms"
}

func (f figure) String() string {
	text := f.unit.format(f.value)
	if f.calls > 0 {
		text += fmt.Sprintf(" (%d)", f.calls)
	}
	return cmp.Or(f.absent, text)
}

// row holds Platter's figure, and then the incumbent's if it ran.
type row []figure

type report []row

func (r *report) add(columns [][]figure) {
	longest := slices.MaxFunc(columns, func(a, b []figure) int { return len(a) - len(b) })
	for i, pattern := range longest {
		var row row
		for _, column := range columns {
			if pattern.absent = "failed"; i < len(column) {
				row = append(row, column[i])
			} else {
				row = append(row, pattern)
			}
		}
		*r = append(*r, row)
	}
}

// ratio is Platter's figure over the incumbent's.
func (r row) ratio() (ratio float64, known bool) {
	if len(r) < 2 || r[0].absent != "" || r[1].absent != "" || r[1].value == 0 {
		return 0, false
	}
	return r[0].value / r[1].value, true
}

func (r row) verdict() (goal, result string) {
	ours := r[0]
	ratio, compared := r.ratio()
	var met bool
	switch {
	case ours.target.most > 0:
		goal, met = "≤ "+ours.unit.format(ours.target.most), ours.value <= ours.target.most
	case ours.target.share > 0:
		goal, met = fmt.Sprintf("ratio ≤ %g", ours.target.share), ratio <= ours.target.share
	default:
		return "", ""
	}
	switch {
	case ours.absent == "" && ours.target.share > 0 && !compared:
		return goal, "not compared"
	case ours.absent == "" && met:
		return goal, "pass"
	}
	return goal, "**miss**"
}

func (r report) print(out io.Writer, contenders []contender) {
	hasTargets := slices.ContainsFunc(r, func(row row) bool { return row[0].target != target{} })
	line := func(work, floor string, figures []string, ratio, goal, result string) {
		cells := append([]string{work, floor}, figures...)
		if len(contenders) > 1 {
			cells = append(cells, ratio)
		}
		if hasTargets {
			cells = append(cells, goal, result)
		}
		_, _ = fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | "))
	}
	var names []string
	for _, c := range contenders {
		names = append(names, c.name)
	}
	line("Work", "Floor", names, "Ratio", "Target", "Result")
	line("---", "--:", slices.Repeat([]string{"--:"}, len(names)), "--:", "---", "---")
	for _, row := range r {
		var floor, ratio string
		var figures []string
		for _, f := range row {
			figures = append(figures, f.String())
		}
		if row[0].floor > 0 {
			floor = row[0].unit.format(row[0].floor)
		}
		if value, known := row.ratio(); known {
			ratio = fmt.Sprintf("%.3f", value)
		}
		goal, result := row.verdict()
		line(row[0].work, floor, figures, ratio, goal, result)
	}
}
