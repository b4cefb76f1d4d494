package schedule

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // the image has no zone files

	"github.com/robfig/cron/v3"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// timetable is the times of a schedule.
type timetable struct {
	cron cron.Schedule
	zone *time.Location
}

var wordStart = regexp.MustCompile(`(^|[/_-])[a-z]`)

// withSundayAsZero rewrites the weekday 7, which a crontab takes and the library does not.
func withSundayAsZero(schedule string) string {
	fields := strings.Fields(schedule)
	if len(fields) == 5 {
		days := strings.Split(fields[4], ",")
		for i, day := range days {
			if first, ok := strings.CutSuffix(day, "-7"); ok {
				days[i] = first + "-6,0"
			} else if day == "7" {
				days[i] = "0"
			}
		}
		fields[4] = strings.Join(days, ",")
	}
	return strings.Join(fields, " ")
}

func parseTimetable(spec v1alpha1.SnapshotScheduleSpec) (t timetable, err error) {
	zone := strings.TrimSpace(spec.TimeZone)
	if strings.EqualFold(zone, "UTC") {
		zone = ""
	}
	if t.zone, err = time.LoadLocation(zone); err != nil {
		t.zone, err = time.LoadLocation(wordStart.ReplaceAllStringFunc(strings.ToLower(zone), strings.ToUpper))
	}
	if err != nil || t.zone == time.Local {
		return t, fmt.Errorf("timeZone %q is not spelt as in the time zone database, such as Europe/Berlin", zone)
	}
	text := withSundayAsZero(strings.ToLower(spec.Schedule))
	switch {
	case strings.Contains(text, "tz="):
		return t, fmt.Errorf("schedule %q names a time zone; put that in timeZone", spec.Schedule)
	case strings.HasPrefix(text, "@every"):
		return t, fmt.Errorf("schedule %q has no fixed times; write it as \"0 */6 * * *\" is written", spec.Schedule)
	}
	if t.cron, err = cron.ParseStandard(text); err != nil {
		return t, fmt.Errorf("schedule %q is not in cron format, such as \"0 */6 * * *\": %w", spec.Schedule, err)
	}
	if t.next(time.Now()).IsZero() {
		return t, fmt.Errorf("schedule %q names a date that never comes", spec.Schedule)
	}
	return t, nil
}

// next returns the first time that is later than after.
func (t timetable) next(after time.Time) time.Time {
	local := after.In(t.zone)
	next := t.cron.Next(local)
	// The library passes over a time that the change to summer time skips, which would cost a day's backup.
	_, offset := local.Zone()
	unchanged := t.cron.Next(after.In(time.FixedZone("", offset)))
	if _, later := unchanged.In(t.zone).Zone(); later > offset && unchanged.Before(next) {
		return unchanged
	}
	return next
}

// latest returns the last time that is later than since and not later than until, or zero.
func (t timetable) latest(since, until time.Time) (last time.Time) {
	// Looking back in doubling steps costs the same however long the controller was down.
	for window := time.Minute; last.IsZero(); window *= 2 {
		from := until.Add(-window)
		if !from.After(since) {
			from = since
		}
		for at := t.next(from); !at.IsZero() && !at.After(until); at = t.next(at) {
			last = at
		}
		if from.Equal(since) {
			break
		}
	}
	return last
}
