package schedule

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
)

func mustTimetable(t *testing.T, schedule, zone string) timetable {
	t.Helper()
	times, err := parseTimetable(v1alpha1.SnapshotScheduleSpec{Schedule: schedule, TimeZone: zone})
	if err != nil {
		t.Fatal(err)
	}
	return times
}

func withoutExpired(backups []backup.Backup, keep v1alpha1.Keep, zone *time.Location) []backup.Backup {
	gone := expired(backups, keep, zone)
	return slices.DeleteFunc(slices.Clone(backups), func(b backup.Backup) bool {
		return slices.ContainsFunc(gone, func(other backup.Backup) bool { return other.Time.Equal(b.Time) })
	})
}

func TestTiersAfterMonthsOfHourlyBackups(t *testing.T) {
	times := mustTimetable(t, "@hourly", "Asia/Tokyo")
	keep := v1alpha1.Keep{Last: 1, Hourly: 2, Daily: 3, Weekly: 2, Monthly: 3}
	var backups []backup.Backup
	end := time.Date(2027, 3, 10, 5, 0, 0, 0, times.zone)
	for at := end.AddDate(0, -4, 0); !at.After(end); at = times.next(at) {
		backups = withoutExpired(slices.Insert(backups, 0, backup.Backup{Time: at.UTC(), Ready: true}), keep, times.zone)
	}
	var got []string
	for _, b := range backups {
		got = append(got, b.Time.In(times.zone).Format("Mon Jan 2 15"))
	}
	want := []string{
		"Wed Mar 10 05", "Wed Mar 10 04", "Tue Mar 9 23", "Mon Mar 8 23", "Sun Mar 7 23", "Sun Feb 28 23", "Sun Jan 31 23",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyReadyBackupsCountAndTheNewestAndThoseInUseNeverExpire(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.Map(rapid.Int32Range(0, 3), func(n int32) v1alpha1.Count { return v1alpha1.Count(n) })
		keep := v1alpha1.Keep{Last: count.Draw(t, "last"), Hourly: count.Draw(t, "hourly"), Daily: count.Draw(t, "daily")}
		var backups []backup.Backup
		at := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
		states := rapid.SampledFrom([]string{"ready", "used", "failed", "slow"})
		for _, state := range rapid.SliceOf(states).Draw(t, "states") {
			at = at.Add(-time.Duration(rapid.IntRange(1, 2000).Draw(t, "minutes")) * time.Minute)
			b := backup.Backup{Time: at, Ready: state == "ready" || state == "used"}
			switch state {
			case "used":
				b.Retention.UsedBy = []string{"shop/restore"}
			case "failed":
				b.Problem = state
			}
			backups = append(backups, b)
		}
		ready := func(all []backup.Backup) (times []time.Time) {
			for _, b := range all {
				if b.Ready {
					times = append(times, b.Time)
				}
			}
			return times
		}
		kept := ready(withoutExpired(backups, keep, time.UTC))
		onlyReady := slices.DeleteFunc(slices.Clone(backups), func(b backup.Backup) bool { return !b.Ready })
		if want := ready(withoutExpired(onlyReady, keep, time.UTC)); !slices.Equal(kept, want) {
			t.Fatalf("kept %v, but without the backups that are not ready %v", kept, want)
		}
		for i, b := range onlyReady {
			if (i == 0 || len(b.Retention.UsedBy) > 0) && !slices.Contains(kept, b.Time) {
				t.Fatalf("%+v expired", b)
			}
		}
	})
}

func TestChangeToSummerTimeCostsNoBackup(t *testing.T) {
	times := mustTimetable(t, " 30  2 * * * ", " Europe/Berlin ")
	var got []string
	for at := time.Date(2027, 3, 26, 12, 0, 0, 0, time.UTC); len(got) < 3; {
		at = times.next(at)
		got = append(got, at.In(times.zone).Format("Jan 2 15:04"))
	}
	if diff := cmp.Diff([]string{"Mar 27 02:30", "Mar 28 03:30", "Mar 29 02:30"}, got); diff != "" {
		t.Error(diff)
	}
	noon := mustTimetable(t, "0 12 * * *", "Europe/Berlin")
	first := noon.next(time.Date(2027, 3, 27, 12, 0, 0, 0, time.UTC))
	if got := noon.next(first).Sub(first); got != day || first.In(noon.zone).Hour() != 12 {
		t.Errorf("a time that the change does not skip gave %v, and the next %v later", first, got)
	}
}

func TestBadSchedulesAreNamed(t *testing.T) {
	for spec, words := range map[[2]string]string{
		{"0 0 * *"}: "cron format", {"0 0 0 * * *"}: "cron format", {"0 0 30 2 *"}: "never comes", {"@every 1h"}: "fixed",
		{"TZ=UTC"}: "timeZone", {"CRON_TZ=UTC 0 0 * * *"}: "timeZone", {"@Daily", "Local"}: "time zone database",
		{"@daily", "Berlin"}: "time zone database",
	} {
		_, err := parseTimetable(v1alpha1.SnapshotScheduleSpec{Schedule: spec[0], TimeZone: spec[1]})
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q: got %v, want %q", spec, err, words)
		}
	}
}

func TestScheduleAsPeopleTypeItHasTheSameTimes(t *testing.T) {
	for typed, clean := range map[[2]string][2]string{
		{"0 3 * * MON", "utc"}:              {"0 3 * * 1", ""},
		{"7 7 * * 7", "europe/berlin"}:      {"7 7 * * 0", "Europe/Berlin"},
		{"0 3 * * 5-7", "AMERICA/NEW_YORK"}: {"0 3 * * 0,5,6", "America/New_York"},
	} {
		got, want := mustTimetable(t, typed[0], typed[1]), mustTimetable(t, clean[0], clean[1])
		at := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
		for range 7 {
			if !got.next(at).Equal(want.next(at)) {
				t.Fatalf("%q gives %v, want %v", typed, got.next(at), want.next(at))
			}
			at = want.next(at)
		}
	}
}
