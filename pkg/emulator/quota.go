package emulator

import (
	"cmp"
	"fmt"
	"time"
)

// RateQuota limits the calls of one project in one region, or globally. A zero limit is none.
type RateQuota struct {
	// Window is how often the quotas refill, on the clock. The default is a minute.
	Window        time.Duration
	Reads, Writes int
	// HeavyReads limits wait and aggregatedList, which also count as Reads.
	HeavyReads int
	// FilterBudget limits the resources that filters discard, counting only lists
	// that discard over 10,000. Once it is spent, every filter is refused.
	// The default is the real service's 750,000.
	FilterBudget int
}

const (
	filterMetric        = "Filtered list cost overhead"
	freeDiscards        = 10_000
	defaultFilterBudget = 750_000
	// defaultQuotaGiB is too much to run out of by accident.
	defaultQuotaGiB = 100_000_000
)

// usage is what a project has used in a region, or globally.
type usage struct {
	window time.Time
	// spent counts the current window, by quota metric.
	spent map[string]int
	// operations counts unfinished ones, by method.
	operations map[string]int
	// usedGiB and limitGiB are by capacity metric.
	usedGiB, limitGiB map[string]int64
}

func add[N int | int64](counts *map[string]N, key string, change N) {
	if *counts == nil {
		*counts = map[string]N{}
	}
	(*counts)[key] += change
}

func (r *request) currentUsage() *usage {
	u := &r.target.scope.area().usage
	if window := time.Now().Truncate(cmp.Or(r.config.RateQuota.Window, time.Minute)); !window.Equal(u.window) {
		u.window, u.spent = window, nil
	}
	return u
}

func (r *request) spend(metric string, limit int) *Error {
	if limit == 0 {
		return nil
	}
	u := r.currentUsage()
	if add(&u.spent, metric, 1); u.spent[metric] > limit {
		return rateLimited(metric)
	}
	return nil
}

func (r *request) spendRateQuota() *Error {
	quota := r.config.RateQuota
	if r.method.write {
		return r.spend("Write requests", quota.Writes)
	}
	if r.method.heavy {
		if err := r.spend("Heavy-weight read requests", quota.HeavyReads); err != nil {
			return err
		}
	}
	return r.spend("Read requests", quota.Reads)
}

// discardsLeft is negative once the budget is overdrawn. Then no filter is allowed, however cheap.
func (r *request) discardsLeft() int {
	return cmp.Or(r.config.RateQuota.FilterBudget, defaultFilterBudget) - r.currentUsage().spent[filterMetric]
}

func (r *request) spendFilterBudget(discarded int) *Error {
	if discarded <= freeDiscards {
		return nil
	}
	if add(&r.currentUsage().spent, filterMetric, discarded); r.discardsLeft() < 0 {
		return ErrFilterBudget
	}
	return nil
}

// SetRateQuota replaces Config.RateQuota.
func (e *Emulator) SetRateQuota(quota RateQuota) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.config.RateQuota = quota
}

var capacityMetrics = []string{"DISKS_TOTAL_GB", "HDB_TOTAL_GB", "SSD_TOTAL_GB"}

// SetQuota limits the home project's capacity in a region. The metric is DISKS_TOTAL_GB
// for pd-standard, SSD_TOTAL_GB for pd-balanced and pd-ssd, or HDB_TOTAL_GB for hyperdisk-balanced.
// It panics if there is no such region.
func (e *Emulator) SetQuota(region, metric string, limitGiB int64) {
	l := e.locations["regions/"+region]
	if l == nil {
		panic(fmt.Sprintf("emulator: no region %q; see Config.Zones", region))
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	u := &e.projects[e.config.Project].in(l).usage
	add(&u.limitGiB, metric, limitGiB-u.limitGiB[metric])
}

func (u *usage) limit(metric string) int64 {
	if limit, set := u.limitGiB[metric]; set {
		return limit
	}
	return defaultQuotaGiB
}

// charge is what some capacity on this disk counts for: each replica is billed.
func (d *disk) charge(gib int64) int64 {
	if d.StoragePool != "" || d.kind.metric == "" {
		return 0
	}
	return gib * int64(len(d.zones))
}

func (d *disk) checkQuota(moreGiB int64) *Error {
	region, metric := d.scope.area(), d.kind.metric
	limit, more := region.usage.limit(metric), d.charge(moreGiB)
	if more > 0 && region.usage.usedGiB[metric]+more > limit {
		return quotaExceeded(metric, limit, region.location.name)
	}
	return nil
}

func (d *disk) useQuota(gib int64) { add(&d.scope.area().usage.usedGiB, d.kind.metric, d.charge(gib)) }

// pace is how often something may happen to one resource. The zero value is no limit.
type pace struct {
	times int
	per   time.Duration
}

var (
	snapshotPace = pace{6, time.Hour}
	restorePace  = pace{6, time.Hour}
	clonePace    = pace{1, 30 * time.Second}
)

// history holds when something happened, oldest first.
type history []time.Time

func (h *history) record() { *h = append(*h, time.Now()) }

func (e *Emulator) tooSoon(h history, p pace) bool {
	return !e.config.Unthrottled && p.times > 0 && len(h) >= p.times && time.Since(h[len(h)-p.times]) < p.per
}
