package schedule

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/platter-csi/platter/api/v1alpha1"
	"github.com/platter-csi/platter/internal/backup"
)

const day = 24 * time.Hour

// tier keeps the newest backup of each of its last periods.
type tier struct {
	periods v1alpha1.Count
	length  time.Duration
	// periodOf gives the same text for the times of one period.
	periodOf func(time.Time) string
}

func tiersOf(keep v1alpha1.Keep) []tier {
	format := func(layout string) func(time.Time) string {
		return func(t time.Time) string { return t.Format(layout) }
	}
	return []tier{
		{keep.Hourly, time.Hour, format("2006-01-02 15 -0700")},
		{keep.Daily, day, format(time.DateOnly)},
		{keep.Weekly, 7 * day, func(t time.Time) string { return fmt.Sprint(t.ISOWeek()) }},
		{keep.Monthly, 31 * day, format("2006-01")},
	}
}

// expired returns the backups of one replica, given newest first, that the schedule no longer keeps.
func expired(backups []backup.Backup, keep v1alpha1.Keep, zone *time.Location) (gone []backup.Backup) {
	tiers := tiersOf(keep)
	lastPeriod := make([]string, len(tiers))
	var newerReady v1alpha1.Count
	backedUp := sets.Set[string]{}
	for i, b := range backups {
		// One that is not ready may still get there, and is worth that until a newer one has been begun.
		kept := i == 0
		if b.Ready {
			// Backups that lack a PVC, as when it has been deleted, must not push out the last one that has it.
			kept = newerReady < max(keep.Last, 1) || !backedUp.HasAll(b.ClaimNames()...)
			backedUp.Insert(b.ClaimNames()...)
			newerReady++
			for j := range tiers {
				if period := tiers[j].periodOf(b.Time.In(zone)); period != lastPeriod[j] && tiers[j].periods > 0 {
					kept, lastPeriod[j] = true, period
					tiers[j].periods--
				}
			}
		} else if b.Problem == "" && newerReady == 0 {
			kept = true
		}
		if !kept && len(b.Retention.UsedBy) == 0 {
			gone = append(gone, b)
		}
	}
	return gone
}

// longestKept is about how long the schedule can keep a backup that is taken at the given time.
func longestKept(keep v1alpha1.Keep, times timetable, from time.Time) time.Duration {
	const limit = 100 * 365 * day
	last := from
	for range keep.Last {
		if next := times.next(last); next.After(last) {
			last = next
		}
	}
	longest := min(last.Sub(from), limit)
	for _, t := range tiersOf(keep) {
		longest = max(longest, time.Duration(t.periods)*t.length)
	}
	return longest
}
