package emulator

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"regexp"
	"unicode/utf8"
)

const (
	maxLabels      = 64
	maxLabelLength = 63
	maxDescription = 2048
	noLabels       = "42WmSpB8rSM="
)

var (
	labelKey   = regexp.MustCompile(`^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]*$`)
	labelValue = regexp.MustCompile(`^[\p{Ll}\p{Lo}\p{N}_-]*$`)
)

func checkLabels(labels map[string]string) *Error {
	if len(labels) > maxLabels {
		return invalid("resource.labels", "", "A resource can have at most 64 labels.")
	}
	for key, value := range labels {
		if !labelKey.MatchString(key) || utf8.RuneCountInString(key) > maxLabelLength {
			return invalid("resource.labels", "", fmt.Sprintf("Label key '%s' violates format constraints.", key))
		}
		if !labelValue.MatchString(value) || utf8.RuneCountInString(value) > maxLabelLength {
			return invalid("resource.labels", "", fmt.Sprintf("Label value '%s' violates format constraints.", value))
		}
	}
	return nil
}

func fingerprint(labels map[string]string) string {
	if len(labels) == 0 {
		return noLabels
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", labels)) // fmt sorts the keys
	return base64.StdEncoding.EncodeToString(sum[:8])
}

// relabel plans a setLabels call, which replaces the whole set.
func (r *request) relabel(target *Resource, labels *map[string]string, current *string) (*job, *Error) {
	var body struct {
		Labels           map[string]string
		LabelFingerprint string
	}
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	if err := checkLabels(body.Labels); err != nil {
		return nil, err
	}
	if body.LabelFingerprint != *current {
		return nil, errFingerprint
	}
	return &job{target: target, immediate: true, steps: []step{{do: func() *Error {
		*labels, *current = body.Labels, fingerprint(body.Labels)
		return nil
	}}}}, nil
}

// insertion is what the bodies of all inserts share.
type insertion struct {
	Name, Description string
	Labels            map[string]string
	Params            struct{ ResourceManagerTags map[string]string }
}

// checkInsertion returns the tags to bind. The permissions are those of the collection.
func (r *request) checkInsertion(body insertion, collection string) ([]string, *Error) {
	if err := checkName("resource.name", body.Name); err != nil {
		return nil, err
	}
	if utf8.RuneCountInString(body.Description) > maxDescription {
		return nil, invalid("resource.description", "", "Must be at most 2048 characters.")
	}
	if len(body.Labels) > 0 {
		if err := cmp.Or(r.require("compute."+collection+".setLabels"), checkLabels(body.Labels)); err != nil {
			return nil, err
		}
	}
	if len(body.Params.ResourceManagerTags) == 0 {
		return nil, nil
	}
	if err := r.require("compute." + collection + ".createTagBinding"); err != nil {
		return nil, err
	}
	return r.resolveTags(body.Params.ResourceManagerTags)
}
