package growth

import (
	"fmt"
	"math"
	"time"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

const (
	// A rate counts as sustained if it has held over each of the last few short periods.
	// One large file that appears at once therefore predicts nothing.
	shortPeriod, shortPeriods = 4 * time.Second, 3
	// Whatever was added over the long periods counts as if it had been spread over all of them.
	longPeriod, longPeriods = time.Minute, 15

	// leadTime is what a resize takes, with room to spare.
	leadTime = 30 * time.Second
	// minLifetime is how long a step lasts past the cloud's own wait. It covers the kubelet, which takes up to two
	// minutes to mark a resize as finished, and the resizer's longest pause between retries.
	minLifetime = 5 * time.Minute
	// minFactor keeps a slowly filling volume from growing in many small steps.
	minFactor = 1.25
)

// Trend follows how one filesystem fills. The zero value is ready for use.
type Trend struct {
	Latest        driver.VolumeUsage
	bytes, inodes series
}

// Add records a measurement.
func (t *Trend) Add(usage driver.VolumeUsage, now time.Time) {
	t.Latest = usage
	t.bytes.add(sample{now, usage.Bytes.Used})
	t.inodes.add(sample{now, usage.Inodes.Used})
}

// Need is a volume's need for a larger disk. The zero value is none.
type Need struct {
	GiB int64
	// Why is a phrase such as "85% of its space is in use".
	Why string
}

// Need returns the size at which the volume would stay below its threshold
// until it can be resized again, which is after wait. It ignores the ceiling.
func (t *Trend) Need(policy Policy, wait time.Duration) Need {
	var why string
	factor := minFactor
	for _, resource := range []struct {
		name   string
		usage  driver.Usage
		series *series
	}{{"inodes are", t.Latest.Inodes, &t.inodes}, {"space is", t.Latest.Bytes, &t.bytes}} {
		used, available := float64(resource.usage.Used), float64(resource.usage.Available)
		fraction, sustained := resource.usage.Fraction(), resource.series.sustainedRate()
		if fraction == 0 {
			continue
		}
		switch {
		case fraction >= policy.Threshold:
			why = fmt.Sprintf("%.0f%% of its %s in use", 100*fraction, resource.name)
		case fraction >= 0.5 && sustained*leadTime.Seconds() >= available:
			why = fmt.Sprintf("its %s about to run out", resource.name)
		}
		rate := max(sustained, resource.series.longRate())
		expected := used + rate*(wait+minLifetime).Seconds()
		factor = max(factor, expected/policy.Threshold/(used+available))
	}
	if why == "" {
		return Need{}
	}
	gib := math.Ceil(factor * float64(t.Latest.DiskBytes) / cloud.GiB)
	return Need{GiB: int64(min(gib, math.MaxInt32)), Why: why}
}

type sample struct {
	at   time.Time
	used int64
}

// series keeps a few samples at two resolutions, oldest first.
type series struct {
	last        sample
	short, long []sample
}

func (s *series) add(next sample) {
	s.last = next
	s.short = appendSpaced(s.short, next, shortPeriod, shortPeriods+1)
	s.long = appendSpaced(s.long, next, longPeriod, longPeriods+1)
}

func appendSpaced(samples []sample, next sample, period time.Duration, keep int) []sample {
	if len(samples) > 0 && next.at.Sub(samples[len(samples)-1].at) < period {
		return samples
	}
	if len(samples) == keep {
		samples = append(samples[:0], samples[1:]...)
	}
	return append(samples, next)
}

// sustainedRate and longRate are per second, and never negative.
func (s *series) sustainedRate() float64 {
	if len(s.short) <= shortPeriods {
		return 0
	}
	rate := math.Inf(1)
	for i, to := range s.short[1:] {
		from := s.short[i]
		rate = min(rate, float64(to.used-from.used)/to.at.Sub(from.at).Seconds())
	}
	return max(rate, 0)
}

func (s *series) longRate() float64 {
	if len(s.long) == 0 {
		return 0
	}
	first := s.long[0]
	span := max(s.last.at.Sub(first.at), longPeriods*longPeriod)
	return max(float64(s.last.used-first.used)/span.Seconds(), 0)
}
