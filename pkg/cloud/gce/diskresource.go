package gce

import (
	"cmp"
	"slices"

	"cloud.google.com/go/compute/apiv1/computepb"

	"github.com/platter-csi/platter/pkg/cloud"
)

func diskOf(d *computepb.Disk) cloud.Disk {
	disk := cloud.Disk{
		ID: diskOfLink(d.GetSelfLink()),
		DiskSpec: cloud.DiskSpec{
			Zones:        lastParts(d.GetReplicaZones()),
			Type:         lastPart(d.GetType()),
			SizeGiB:      d.GetSizeGb(),
			Performance:  cloud.Performance{IOPS: d.GetProvisionedIops(), ThroughputMiB: d.GetProvisionedThroughput()},
			AccessMode:   cloud.AccessMode(d.GetAccessMode()),
			KMSKey:       d.GetDiskEncryptionKey().GetKmsKeyName(),
			Confidential: d.GetEnableConfidentialCompute(),
			StoragePool:  relative(d.GetStoragePool()),
			Labels:       d.GetLabels(),
			Tags:         cloud.ParseTags(d.GetDescription()),
			Source:       cloud.Source{Disk: diskOfLink(d.GetSourceDisk())},
		},
		UID:              d.GetId(),
		Status:           cloud.Status(d.GetStatus()),
		Created:          timeOf(d.GetCreationTimestamp()),
		LastAttached:     timeOf(d.GetLastAttachTimestamp()),
		LastDetached:     timeOf(d.GetLastDetachTimestamp()),
		LabelFingerprint: d.GetLabelFingerprint(),
	}
	disk.SnapshotSchedules, disk.ConsistencyGroup = splitPolicies(d.GetResourcePolicies())
	if !disk.ID.Regional() {
		disk.Zones = []string{disk.ID.Zone}
	}
	if link := cmp.Or(d.GetSourceSnapshot(), d.GetSourceImage()); link != "" {
		disk.Source.Snapshot, _ = cloud.ParseSnapshotID(relative(link))
	}
	if link := d.GetSourceInstantSnapshot(); link != "" {
		// Others restore instant snapshots too, and such a disk must not be taken for a blank one.
		stored, _ := cloud.ParseSnapshotID(disk.Tags.RestoredFrom)
		unknown := cloud.SnapshotID{Project: disk.ID.Project, Kind: cloud.Snapshots, Name: lastPart(link)}
		disk.Source.Snapshot, disk.InstantSource, disk.Tags.RestoredFrom = cmp.Or(stored, unknown), relative(link), ""
	}
	disk.Users = usersOf(d.GetUsers())
	return disk
}

func usersOf(links []string) (users []cloud.InstanceID) {
	for _, link := range links {
		if user, err := cloud.ParseInstanceID(relative(link)); err == nil {
			users = append(users, user)
		}
	}
	return users
}

func disksOf(resources []*computepb.Disk) []cloud.Disk {
	disks := make([]cloud.Disk, len(resources))
	for i, d := range resources {
		disks[i] = diskOf(d)
	}
	return disks
}

// placeDisk gives the ID that a disk of this spec will have.
func placeDisk(project, name string, zones []string) (cloud.DiskID, error) {
	var regions []string
	for _, zone := range zones {
		region, err := cloud.RegionOf(zone)
		if err != nil {
			return cloud.DiskID{}, err
		}
		regions = append(regions, region)
	}
	switch {
	case len(zones) == 1:
		return cloud.DiskID{Project: project, Zone: zones[0], Name: name}, nil
	case len(zones) == 2 && len(slices.Compact(regions)) == 1:
		return cloud.DiskID{Project: project, Region: regions[0], Name: name}, nil
	}
	return cloud.DiskID{}, cloud.Errorf(cloud.Invalid,
		"a disk lies in one zone, or in two of one region, not in %v", zones)
}

func diskResource(id cloud.DiskID, spec cloud.DiskSpec) *computepb.Disk {
	project := "projects/" + id.Project
	d := &computepb.Disk{
		Name:                      &id.Name,
		Description:               new(spec.Tags.Description()),
		Type:                      new(project + "/" + id.Scope() + "/diskTypes/" + spec.Type),
		SizeGb:                    &spec.SizeGiB,
		Labels:                    spec.Labels,
		ProvisionedIops:           optional(spec.IOPS),
		ProvisionedThroughput:     optional(spec.ThroughputMiB),
		AccessMode:                optional(string(spec.AccessMode)),
		EnableConfidentialCompute: optional(spec.Confidential),
		StoragePool:               optional(spec.StoragePool),
	}
	if id.Regional() {
		for _, zone := range spec.Zones {
			d.ReplicaZones = append(d.ReplicaZones, project+"/zones/"+zone)
		}
	}
	region, _ := cloud.RegionOf(spec.Zones[0]) // placeDisk has checked it
	for _, schedule := range spec.SnapshotSchedules {
		d.ResourcePolicies = append(d.ResourcePolicies, project+"/regions/"+region+"/resourcePolicies/"+schedule)
	}
	if spec.KMSKey != "" {
		d.DiskEncryptionKey = &computepb.CustomerEncryptionKey{KmsKeyName: &spec.KMSKey}
	}
	if len(spec.ResourceTags) > 0 {
		d.Params = &computepb.DiskParams{ResourceManagerTags: tagBindings(spec.ResourceTags)}
	}
	switch source := spec.Source; {
	case spec.InstantSource != "":
		spec.Tags.RestoredFrom = source.Snapshot.String()
		d.SourceInstantSnapshot, d.Description = &spec.InstantSource, new(spec.Tags.Description())
	case source.Snapshot.Kind == cloud.Snapshots:
		d.SourceSnapshot = new(source.Snapshot.String())
	case source.Snapshot.Kind == cloud.Images:
		d.SourceImage = new(source.Snapshot.String())
	case !source.Blank():
		d.SourceDisk = new(source.Disk.String())
	}
	return d
}
