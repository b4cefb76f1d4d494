package params

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/platter-csi/platter/pkg/cloud"
)

const (
	mib = 1 << 20
	// maxThroughputMiB is the most that any disk offers. A bare number above it can only be bytes.
	maxThroughputMiB = 2_097_152
	maxQuantity      = 1 << 50
	maxListItems     = 64
	// MaxNameBytes is the longest name of a Kubernetes object.
	MaxNameBytes = 253
)

var (
	quantityPattern = regexp.MustCompile(`^([-+]?(?:\d{1,18}\.?\d{0,9}|\.\d{1,9})(?:e\+?\d{1,2})?)` +
		`\s*(?:([kmgt])(i?))?(b?)$`)
	kmsKeyPattern = regexp.MustCompile(`(?:^|/)(projects/[\w.:-]+/locations/[\w-]+/keyRings/[\w-]+` +
		`/cryptoKeys/[\w-]+(?:/cryptoKeyVersions/\d+)?)$`)
	poolPattern = regexp.MustCompile(`^projects/([^/]+)/zones/([^/]+)/storagePools/([^/]+)$`)
)

// parseQuantity reads a Kubernetes quantity in any case, with an optional B
// for bytes, and rounds it up. With binary set, k means Ki.
func parseQuantity(text string, binary bool) (n int64, bare bool, err error) {
	parts := quantityPattern.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return 0, false, fmt.Errorf("%.40q is not a number with an optional unit, such as 3000, 3k or 250Mi", text)
	}
	number, prefix := parts[1], strings.ToUpper(parts[2])
	switch {
	case prefix != "" && (binary || parts[3] != ""):
		prefix += "i"
	case prefix == "K":
		prefix = "k"
	}
	quantity, err := resource.ParseQuantity(number + prefix)
	switch {
	case err != nil:
		return 0, false, fmt.Errorf("%.40q has both an exponent and a unit; use one", text)
	case quantity.Sign() < 0:
		return 0, false, fmt.Errorf("%.40q is negative; give a positive value, or leave the key out for the default", text)
	case quantity.CmpInt64(maxQuantity) > 0:
		return 0, false, fmt.Errorf("%.40q is far more than any disk offers", text)
	}
	return quantity.Value(), prefix == "" && parts[4] == "", nil
}

func parseIOPS(text string) (int64, error) {
	n, _, err := parseQuantity(cutUnit(text, "iops"), false)
	return n, err
}

// parseInitialIOPS takes a negative number for none, as the GCE PD CSI driver does when it creates a disk.
func parseInitialIOPS(text string) (int64, error) {
	text, negative := strings.CutPrefix(text, "-")
	n, err := parseIOPS(text)
	if negative {
		return 0, err
	}
	return n, err
}

func parseThroughput(text string) (int64, error) {
	n, bare, err := parseQuantity(cutUnit(text, "/s"), false)
	if bare && n <= maxThroughputMiB {
		return n, nil
	}
	return divideUp(n, mib), err
}

// parseFormatSize reads 4k as mkfs does: as 4096.
func parseFormatSize(text string) (int64, error) {
	n, _, err := parseQuantity(text, true)
	return n, err
}

func cutUnit(text, unit string) string {
	if end := len(text) - len(unit); end > 0 && strings.EqualFold(text[end:], unit) {
		return strings.TrimSpace(text[:end])
	}
	return text
}

func divideUp(n, unit int64) int64 { return n/unit + min(n%unit, 1) }

// either returns a parser of two words, which gives true for the second.
func either(off, on string) func(string) (bool, error) {
	return func(text string) (bool, error) {
		if !strings.EqualFold(text, off) && !strings.EqualFold(text, on) {
			return false, fmt.Errorf("%.40q is neither %s nor %s", text, off, on)
		}
		return strings.EqualFold(text, on), nil
	}
}

var parseBool = either("false", "true")

// parseName reads the name of a Compute Engine resource, such as a disk type or a region.
func parseName(text string) (string, error) {
	name := strings.ToLower(text)
	if !cloud.ValidName(name) {
		return "", fmt.Errorf("%.80q is not one Compute Engine name: a letter, then up to 62 letters, digits and dashes",
			text)
	}
	return name, nil
}

func parseObjectName(text string) (string, error) {
	if len(text) > MaxNameBytes {
		return "", fmt.Errorf("%.40q is longer than %d bytes", text, MaxNameBytes)
	}
	return text, nil
}

// parseKMSKey also takes a key's URL.
func parseKMSKey(text string) (string, error) {
	parts := kmsKeyPattern.FindStringSubmatch(text)
	if parts == nil {
		return "", fmt.Errorf("%.200q is not projects/P/locations/L/keyRings/R/cryptoKeys/K", text)
	}
	return parts[1], nil
}

// parseList reads a comma-separated list, without its blank and repeated items.
func parseList[V comparable](text string, limit int, parseItem func(string) (V, error)) ([]V, error) {
	var items []V
	for field := range strings.SplitSeq(text, ",") {
		if field = strings.TrimSpace(field); field == "" {
			continue
		}
		item, err := parseItem(field)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(items, item) {
			items = append(items, item)
		}
		if len(items) > limit {
			return nil, fmt.Errorf("the list has more than the limit of %d items", limit)
		}
	}
	return items, nil
}

// ParseZones reads a comma-separated list of zones, and sorts it.
func ParseZones(text string) ([]string, error) {
	zones, err := parseList(strings.ToLower(text), maxListItems, func(zone string) (string, error) {
		_, err := cloud.RegionOf(zone)
		return zone, err
	})
	slices.Sort(zones)
	return zones, err
}

func parseNames(text string) ([]string, error) { return parseList(text, maxListItems, parseName) }

// StoragePool is a Hyperdisk pool, which serves one zone.
type StoragePool struct{ Zone, Path string }

func parseStoragePools(text string) ([]StoragePool, error) {
	byZone := map[string]string{}
	return parseList(text, maxListItems, func(path string) (StoragePool, error) {
		p := poolPattern.FindStringSubmatch(path)
		if p == nil || !cloud.ValidProject(p[1]) || !cloud.ValidName(p[3]) {
			return StoragePool{}, fmt.Errorf("%.200q is not projects/P/zones/Z/storagePools/NAME", path)
		}
		zone := p[2]
		if other, ok := byZone[zone]; ok && other != path {
			return StoragePool{}, fmt.Errorf("zone %s has two pools; list one for each zone", zone)
		}
		byZone[zone] = path
		_, err := cloud.RegionOf(zone)
		return StoragePool{Zone: zone, Path: path}, err
	})
}
