package params

import (
	"fmt"
	"hash/crc32"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// Compute Engine's and Resource Manager's limits.
const (
	maxLabels        = 64
	maxLabelLength   = 63
	maxResourceTags  = 50
	maxTagPartLength = 63
)

// Lengths are checked apart: a counted repeat makes a compiled pattern many times larger.
var (
	placeholderPattern = regexp.MustCompile(`\$\{[^}]*\}`)
	resourceTagPattern = regexp.MustCompile(`^([1-9]\d*|[a-z][-a-z0-9]*[a-z0-9])\s*/` +
		`\s*([[:alnum:]](?:[-\w.]*[[:alnum:]])?)\s*/` +
		`\s*([[:alnum:]](?:[-\w.@%=+:*#&()\[\]{}\s]*[[:alnum:]])?)$`)
)

func labelLetter(r rune) bool { return unicode.In(r, unicode.Ll, unicode.Lo) }

// legalRune replaces what a label cannot hold. Kubernetes names have no underscores, so a.b and a-b stay apart.
func legalRune(r rune) rune {
	if labelLetter(r) || (r >= '0' && r <= '9') || r == '-' {
		return r
	}
	return '_'
}

func legalInLabel(text string) bool {
	return utf8.RuneCountInString(text) <= maxLabelLength && strings.Map(legalRune, text) == text
}

// placeholders gives, for each placeholder of one kind of class, the tag that fills it.
type placeholders map[string]func(cloud.Tags) string

var (
	claimPlaceholders = placeholders{
		"${pvc.name}":      func(t cloud.Tags) string { return t.ClaimName },
		"${pvc.namespace}": func(t cloud.Tags) string { return t.ClaimNamespace },
		"${pv.name}":       func(t cloud.Tags) string { return t.VolumeName },
	}
	snapshotPlaceholders = placeholders{
		"${volumesnapshot.name}":      func(t cloud.Tags) string { return t.SnapshotName },
		"${volumesnapshot.namespace}": func(t cloud.Tags) string { return t.SnapshotNamespace },
	}
)

// LabelTemplates are labels whose values may hold placeholders.
type LabelTemplates map[string]string

// ParseLabels reads the labels of a disk: key=value,key=value.
func ParseLabels(text string) (LabelTemplates, error) { return claimPlaceholders.parse(text) }

func (p placeholders) parse(text string) (LabelTemplates, error) {
	labels := LabelTemplates{}
	_, err := parseList(text, maxLabels, func(item string) (string, error) {
		key, value, ok := strings.Cut(item, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if !ok {
			return "", fmt.Errorf("%.80q is not key=value", item)
		}
		labels[key] = value
		return key, p.check(key, value)
	})
	return labels, err
}

func (p placeholders) check(key, value string) error {
	for _, name := range placeholderPattern.FindAllString(value, -1) {
		if p[name] == nil {
			return fmt.Errorf("label %.80q has the unknown placeholder %.80s; use one of %v",
				key, name, slices.Sorted(maps.Keys(p)))
		}
	}
	if strings.IndexFunc(key, labelLetter) != 0 || !legalInLabel(key) ||
		!legalInLabel(placeholderPattern.ReplaceAllString(value, "x")) {
		return fmt.Errorf("label %.80q with value %.80q is not allowed by Compute Engine: keys and values take up to %d "+
			"lower-case letters, digits, _ and - (no capitals, no dots), "+
			"and a key begins with a letter", key, value, maxLabelLength)
	}
	return nil
}

// fill replaces the placeholders, and makes the result a legal label.
func (p placeholders) fill(templates LabelTemplates, tags cloud.Tags) (cloud.Labels, error) {
	if len(templates) > maxLabels {
		return nil, driver.Invalid("the classes and --extra-labels give %d labels together; the limit is %d",
			len(templates), maxLabels)
	}
	labels := cloud.Labels{}
	for key, value := range templates {
		for _, name := range placeholderPattern.FindAllString(value, -1) {
			text := p[name](tags)
			if text == "" {
				return nil, driver.Invalid("label %s uses %s, which is not known here; "+
					"the sidecar sends it with --extra-create-metadata", key, name)
			}
			value = strings.ReplaceAll(value, name, strings.Map(legalRune, strings.ToLower(text)))
		}
		if letters := []rune(value); len(letters) > maxLabelLength {
			sum := fmt.Sprintf("-%08x", crc32.ChecksumIEEE([]byte(value)))
			value = string(letters[:maxLabelLength-len(sum)]) + sum
		}
		labels[key] = value
	}
	return labels, nil
}

// over returns base with t laid over it.
func (t LabelTemplates) over(base LabelTemplates) LabelTemplates {
	merged := LabelTemplates{}
	maps.Copy(merged, base)
	maps.Copy(merged, t)
	return merged
}

// ParseResourceTags reads parent/key/value,parent/key/value.
func ParseResourceTags(text string) ([]cloud.ResourceTag, error) {
	values := map[string]string{}
	return parseList(text, maxResourceTags, func(item string) (cloud.ResourceTag, error) {
		p := resourceTagPattern.FindStringSubmatch(item)
		if p == nil || max(len(p[1]), len(p[2]), len(p[3])) > maxTagPartLength {
			return cloud.ResourceTag{}, fmt.Errorf("%.200q is not PARENT/KEY/VALUE, "+
				"where the parent is an organisation's number or a project's ID, "+
				"and the key and value have up to %d characters and a letter or digit at each end", item, maxTagPartLength)
		}
		key := p[1] + "/" + p[2]
		if other, ok := values[key]; ok && other != p[3] {
			return cloud.ResourceTag{}, fmt.Errorf("tag %s has two values, %q and %q; keep one", key, other, p[3])
		}
		values[key] = p[3]
		return cloud.ResourceTag{Parent: p[1], Key: p[2], Value: p[3]}, nil
	})
}

// Extras are what the controller's flags add to every class. The class wins where both have a key.
type Extras struct {
	Labels       LabelTemplates
	ResourceTags []cloud.ResourceTag
}

func (e Extras) tagsUnder(own []cloud.ResourceTag) []cloud.ResourceTag {
	tags := slices.Clone(own)
	for _, extra := range e.ResourceTags {
		overrides := func(t cloud.ResourceTag) bool { return t.Parent == extra.Parent && t.Key == extra.Key }
		if !slices.ContainsFunc(own, overrides) {
			tags = append(tags, extra)
		}
	}
	return tags
}
