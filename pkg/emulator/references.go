package emulator

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file holds what disks refer to but the emulator does not manage:
// storage pools, resource policies, KMS keys and Resource Manager tags.

const maxTags = 50

// AddReference makes a storage pool (projects/P/zones/Z/storagePools/NAME) or a
// resource policy (projects/P/regions/R/resourcePolicies/NAME) exist.
func (e *Emulator) AddReference(path string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.references[path] = true
}

// use resolves a link to a pool or policy, which must be in the given location.
func (r *request) use(field, link, collection string, where *location) (string, *Error) {
	ref, err := r.follow(field, link, collection)
	switch {
	case err != nil:
		return "", err
	case ref.scope.location != where:
		return "", invalid("resource."+field, link, "Must be in "+where.name+", like the disk.")
	case !r.references[pathOf(ref.link())] && !r.config.AssumeReferences:
		return "", notFound(ref.link())
	}
	return ref.link(), r.require("compute." + collection + ".use")
}

// DisableKey makes a KMS key unusable. Every other well-formed key exists.
func (e *Emulator) DisableKey(key string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.disabledKeys[key] = true
}

var keyPattern = regexp.MustCompile(
	`^(projects/[^/]+/locations/([^/]+)/keyRings/[^/]+/cryptoKeys/[^/]+)(?:/cryptoKeyVersions/\d+)?$`)

// useKey returns the key as it is reported: with the version that was used.
func (e *Emulator) useKey(key *EncryptionKey) (*EncryptionKey, *Error) {
	if key == nil || key.KMSKeyName == "" {
		return nil, nil
	}
	m := keyPattern.FindStringSubmatch(key.KMSKeyName)
	switch {
	case m == nil:
		return nil, invalid("resource.diskEncryptionKey.kmsKeyName", key.KMSKeyName, "The KMS key name is malformed.")
	case e.disabledKeys[m[1]]:
		return nil, newError(http.StatusBadRequest, "kmsPermissionDenied", "",
			"Cloud KMS error when using key %s: Permission 'cloudkms.cryptoKeyVersions.useToEncrypt' denied "+
				"on the resource (or it may not exist).", m[1])
	}
	return &EncryptionKey{m[1] + "/cryptoKeyVersions/1"}, nil
}

type tagValue struct {
	// key is PARENT/KEY, and name is PARENT/KEY/VALUE.
	key, name      string
	keyID, valueID string
}

// AddTag makes a Resource Manager tag exist. parent is an organisation's number or a project's ID.
func (e *Emulator) AddTag(parent, key, value string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.addTag(parent+"/"+key, value)
}

func (e *Emulator) addTag(key, value string) tagValue {
	id := strconv.Itoa(281_470_000_000_000 + len(e.tags))
	tag := tagValue{key: key, name: key + "/" + value, keyID: "tagKeys/" + id, valueID: "tagValues/" + id}
	if sibling, ok := e.findTag(func(t tagValue) bool { return t.key == key }); ok {
		tag.keyID = sibling.keyID
	}
	e.tags = append(e.tags, tag)
	return tag
}

func (e *Emulator) findTag(wanted func(tagValue) bool) (tagValue, bool) {
	if i := slices.IndexFunc(e.tags, wanted); i >= 0 {
		return e.tags[i], true
	}
	return tagValue{}, false
}

// namedTag finds a tag by PARENT/KEY and VALUE.
func (e *Emulator) namedTag(key, value string) (tagValue, bool) {
	tag, ok := e.findTag(func(t tagValue) bool { return t.name == key+"/"+value })
	if !ok && e.config.AssumeReferences && strings.Count(key, "/") == 1 && !strings.HasPrefix(key, "tagKeys/") {
		return e.addTag(key, value), true
	}
	return tag, ok
}

// resolveTags reads params.resourceManagerTags, in its numeric or its namespaced form.
func (e *Emulator) resolveTags(given map[string]string) ([]string, *Error) {
	const field = "resource.params.resourceManagerTags"
	if len(given) > maxTags {
		return nil, invalid(field, "", "A resource can have at most 50 tags.")
	}
	var names []string
	for key, value := range given {
		tag, ok := e.findTag(func(t tagValue) bool { return t.keyID == key && t.valueID == value })
		if !ok {
			if tag, ok = e.namedTag(key, value); !ok {
				return nil, invalid(field, key+"="+value, "The tag does not exist.")
			}
		}
		names = append(names, tag.name)
	}
	slices.Sort(names)
	return names, nil
}

type tagBody struct {
	Name           string `json:"name,omitempty"`
	Parent         string `json:"parent,omitempty"`
	ShortName      string `json:"shortName,omitempty"`
	NamespacedName string `json:"namespacedName,omitempty"`
}

func splitLast(name string) (head, last string) {
	i := strings.LastIndex(name, "/")
	return name[:max(i, 0)], name[i+1:]
}

// Resource Manager does not tell a missing tag from a forbidden one.
func (r *request) getTagValue() (any, *Error) {
	key, value := splitLast(r.call.Path)
	tag, ok := r.namedTag(key, value)
	if !ok {
		return nil, forbidden(r.method.permission, r.call.Path)
	}
	return tagBody{tag.valueID, tag.keyID, value, tag.name}, nil
}

func (r *request) getTagKey() (any, *Error) {
	tag, ok := r.findTag(func(t tagValue) bool { return t.key == r.call.Path })
	if !ok && r.config.AssumeReferences {
		tag, ok = r.namedTag(r.call.Path, "")
	}
	if !ok {
		return nil, forbidden(r.method.permission, r.call.Path)
	}
	parent, key := splitLast(tag.key)
	if p := r.projects[parent]; p != nil {
		return tagBody{tag.keyID, "projects/" + p.number, key, tag.key}, nil
	}
	return tagBody{tag.keyID, "organizations/" + parent, key, tag.key}, nil
}
