package params

import (
	"fmt"
	"slices"
	"strings"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// SnapshotClass is the parameters of a VolumeSnapshotClass or of a VolumeGroupSnapshotClass.
type SnapshotClass struct {
	SnapshotType
	StorageLocation string
	ImageFamily     string
	Labels          LabelTemplates
	ResourceTags    []cloud.ResourceTag
	// Tags name the VolumeSnapshot or VolumeGroupSnapshot, if the sidecar did.
	Tags cloud.Tags
}

// SnapshotType is a value of snapshot-type.
type SnapshotType struct {
	Kind             cloud.SnapshotKind
	Instant, Archive bool
}

var snapshotTypes = map[string]SnapshotType{
	"snapshots": {Kind: cloud.Snapshots},
	"instant":   {Kind: cloud.Snapshots, Instant: true},
	"archive":   {Kind: cloud.Snapshots, Archive: true},
	"images":    {Kind: cloud.Images},
}

var snapshotTable = table[SnapshotClass]{kind: "VolumeSnapshotClass", parameters: append([]parameter[SnapshotClass]{
	snapshotTypeParameter("`snapshots`; `instant`, which is cut in about a second and restored faster in its own zone; "+
		"`archive`, which is cheaper and slower; or `images`, which only zonal disks can give. See [Backups](backups.md).",
		"snapshots", "instant", "archive", "images"),
	{
		key: "image-family", doc: "The family that an image joins. No effect on snapshots.",
		set: func(c *SnapshotClass, value string) (err error) {
			if c.Kind == cloud.Images {
				c.ImageFamily, err = parseName(value)
			}
			return err
		},
	},
}, commonSnapshotParameters("VolumeSnapshot")...)}

var groupSnapshotTable = table[SnapshotClass]{kind: "VolumeGroupSnapshotClass", parameters: append(
	[]parameter[SnapshotClass]{snapshotTypeParameter(
		"`instant` or `archive`. A group is always cut by instant snapshots, so `snapshots` is the same as `instant`.",
		"instant", "archive", "snapshots",
	)}, commonSnapshotParameters("VolumeGroupSnapshot")...,
)}

// snapshotTypeParameter takes the values that are allowed, the default first.
func snapshotTypeParameter(doc string, allowed ...string) parameter[SnapshotClass] {
	return parameter[SnapshotClass]{
		key: "snapshot-type", preset: allowed[0], doc: doc,
		set: func(c *SnapshotClass, value string) error {
			name := strings.ToLower(value)
			if !slices.Contains(allowed, name) {
				return fmt.Errorf("%.40q is not one of %s", value, strings.Join(allowed, ", "))
			}
			c.SnapshotType = snapshotTypes[name]
			return nil
		},
	}
}

func commonSnapshotParameters(kind string) []parameter[SnapshotClass] {
	key := strings.ToLower(kind)
	return []parameter[SnapshotClass]{
		{
			key: "storage-locations",
			doc: "One region, such as `us-east1`, or multi-region, such as `us`. Without it the cloud chooses.",
			set: into(parseLocation, func(c *SnapshotClass) *string { return &c.StorageLocation }),
		}, {
			key: "labels",
			doc: "Labels: `key=value,key=value`. A value may hold `${volumesnapshot.name}` and " +
				"`${volumesnapshot.namespace}`, also for a group.",
			set: into(snapshotPlaceholders.parse, func(c *SnapshotClass) *LabelTemplates { return &c.Labels }),
		}, {
			key: "resource-tags", doc: tagsDoc,
			set: into(ParseResourceTags, func(c *SnapshotClass) *[]cloud.ResourceTag { return &c.ResourceTags }),
		},
		metadata(key+"/name", "the "+kind+"'s name",
			func(c *SnapshotClass) *string { return &c.Tags.SnapshotName }),
		metadata(key+"/namespace", "the "+kind+"'s namespace",
			func(c *SnapshotClass) *string { return &c.Tags.SnapshotNamespace }),
		metadata(key+"content/name", "the "+kind+"Content's name",
			func(c *SnapshotClass) *string { return &c.Tags.SnapshotContentName }),
	}
}

func parseLocation(text string) (string, error) {
	locations, err := parseNames(text)
	if err != nil {
		return "", err
	}
	if len(locations) != 1 {
		return "", fmt.Errorf("%.80q is not one location; Compute Engine takes one region or one multi-region", text)
	}
	return locations[0], nil
}

// ParseSnapshotClass reads a VolumeSnapshotClass's parameters.
func ParseSnapshotClass(parameters map[string]string) (SnapshotClass, error) {
	return snapshotTable.parse(parameters)
}

// ParseGroupSnapshotClass reads a VolumeGroupSnapshotClass's parameters.
func ParseGroupSnapshotClass(parameters map[string]string) (SnapshotClass, error) {
	return groupSnapshotTable.parse(parameters)
}

// SnapshotSpec says what the class makes of a disk. Of the extras, only resource tags apply.
func (c SnapshotClass) SnapshotSpec(disk cloud.DiskID, extras Extras) (cloud.SnapshotSpec, error) {
	spec := cloud.SnapshotSpec{
		Disk: disk, Instant: c.Instant, Archive: c.Archive, ImageFamily: c.ImageFamily,
		StorageLocation: c.StorageLocation, ResourceTags: extras.tagsUnder(c.ResourceTags), Tags: c.Tags,
	}
	if c.Kind == cloud.Images && disk.Regional() {
		return spec, driver.Invalid("Compute Engine makes no image of a regional disk such as %s; "+
			"use a class with snapshot-type: snapshots", disk.Name)
	}
	var err error
	spec.Labels, err = snapshotPlaceholders.fill(c.Labels, c.Tags)
	return spec, err
}
