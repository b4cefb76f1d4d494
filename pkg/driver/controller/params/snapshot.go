package params

import (
	"fmt"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
)

// SnapshotClass is a VolumeSnapshotClass's parameters.
type SnapshotClass struct {
	Kind            cloud.SnapshotKind
	StorageLocation string
	ImageFamily     string
	Labels          LabelTemplates
	ResourceTags    []cloud.ResourceTag
	// Tags name the VolumeSnapshot, if the sidecar did.
	Tags cloud.Tags
}

var snapshotTable = table[SnapshotClass]{kind: "VolumeSnapshotClass", parameters: []parameter[SnapshotClass]{
	{
		key: "snapshot-type", preset: string(cloud.Snapshots), doc: "`snapshots`, or `images`, which only zonal disks can give.",
		set: into(parseSnapshotKind, func(c *SnapshotClass) *cloud.SnapshotKind { return &c.Kind }),
	}, {
		key: "storage-locations", doc: "One region, such as `us-east1`, or multi-region, such as `us`. Without it the cloud chooses.",
		set: into(parseLocation, func(c *SnapshotClass) *string { return &c.StorageLocation }),
	}, {
		key: "image-family", doc: "The family that an image joins. No effect on snapshots.",
		set: into(parseName, func(c *SnapshotClass) *string { return &c.ImageFamily }),
	}, {
		key: "labels", doc: "Labels: `key=value,key=value`. A value may hold `${volumesnapshot.name}` and `${volumesnapshot.namespace}`.",
		set: into(snapshotPlaceholders.parse, func(c *SnapshotClass) *LabelTemplates { return &c.Labels }),
	}, {
		key: "resource-tags", doc: tagsDoc,
		set: into(ParseResourceTags, func(c *SnapshotClass) *[]cloud.ResourceTag { return &c.ResourceTags }),
	},
	metadata("volumesnapshot/name", "the VolumeSnapshot's name", func(c *SnapshotClass) *string { return &c.Tags.SnapshotName }),
	metadata("volumesnapshot/namespace", "the VolumeSnapshot's namespace", func(c *SnapshotClass) *string { return &c.Tags.SnapshotNamespace }),
	metadata("volumesnapshotcontent/name", "the VolumeSnapshotContent's name", func(c *SnapshotClass) *string { return &c.Tags.SnapshotContentName }),
}}

func parseSnapshotKind(text string) (cloud.SnapshotKind, error) {
	images, err := either(string(cloud.Snapshots), string(cloud.Images))(text)
	if images {
		return cloud.Images, nil
	}
	return cloud.Snapshots, err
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

// SnapshotSpec says what the class makes of a disk. Of the extras, only resource tags apply.
func (c SnapshotClass) SnapshotSpec(disk cloud.DiskID, extras Extras) (cloud.SnapshotSpec, error) {
	spec := cloud.SnapshotSpec{Disk: disk, StorageLocation: c.StorageLocation, ResourceTags: extras.tagsUnder(c.ResourceTags), Tags: c.Tags}
	if c.Kind == cloud.Images {
		if disk.Regional() {
			return spec, driver.Invalid("Compute Engine makes no image of a regional disk such as %s; use a class with snapshot-type: snapshots", disk.Name)
		}
		spec.ImageFamily = c.ImageFamily
	}
	var err error
	spec.Labels, err = snapshotPlaceholders.fill(c.Labels, c.Tags)
	return spec, err
}
