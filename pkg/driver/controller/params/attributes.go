package params

import "github.com/platter-csi/platter/pkg/cloud"

// Attributes are a VolumeAttributesClass's parameters. What is absent stays as it is.
type Attributes struct {
	cloud.Performance
	Labels LabelTemplates
	// Tags name the claim, if the sidecar did.
	Tags cloud.Tags
}

var attributesTable = table[Attributes]{kind: "VolumeAttributesClass", parameters: append([]parameter[Attributes]{
	{key: "iops", doc: iopsDoc, set: into(parseIOPS, func(a *Attributes) *int64 { return &a.IOPS })},
	{
		key: "throughput", doc: throughputDoc,
		set: into(parseThroughput, func(a *Attributes) *int64 { return &a.ThroughputMiB }),
	},
	{
		key: "labels", doc: labelsDoc + " The disk's other labels stay.",
		set: into(ParseLabels, func(a *Attributes) *LabelTemplates { return &a.Labels }),
	},
}, claimMetadata(func(a *Attributes) *cloud.Tags { return &a.Tags })...)}

// ParseAttributes reads a VolumeAttributesClass's parameters.
func ParseAttributes(parameters map[string]string) (Attributes, error) {
	return attributesTable.parse(parameters)
}

// DiskLabels returns the labels for a disk that was made for the claim in tags.
func (a Attributes) DiskLabels(tags cloud.Tags) (cloud.Labels, error) {
	return claimPlaceholders.fill(a.Labels, tags)
}
