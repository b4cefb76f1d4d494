package cloud

import "encoding/json"

// Tags say what a disk or snapshot was made for. They are stored as JSON in
// its description, under the keys that the in-tree provisioner introduced.
type Tags struct {
	ClaimName      string `json:"kubernetes.io/created-for/pvc/name,omitempty"`
	ClaimNamespace string `json:"kubernetes.io/created-for/pvc/namespace,omitempty"`
	VolumeName     string `json:"kubernetes.io/created-for/pv/name,omitempty"`

	SnapshotName        string `json:"kubernetes.io/created-for/volumesnapshot/name,omitempty"`
	SnapshotNamespace   string `json:"kubernetes.io/created-for/volumesnapshot/namespace,omitempty"`
	SnapshotContentName string `json:"kubernetes.io/created-for/volumesnapshotcontent/name,omitempty"`

	// A snapshot that is uploaded from an instant snapshot records its disk's ID and, in RFC 3339, when that was cut.
	SourceDisk string `json:"platter-csi.github.io/source-disk,omitempty"`
	CutAt      string `json:"platter-csi.github.io/cut-at,omitempty"`
	// A member of a group snapshot records the group's ID and its number of members.
	Group     string `json:"platter-csi.github.io/group,omitempty"`
	GroupSize int    `json:"platter-csi.github.io/group-size,omitempty"`
	// A disk that is restored from an instant snapshot records the ID of the snapshot that was asked for.
	RestoredFrom string `json:"platter-csi.github.io/restored-from,omitempty"`

	// CreatedBy is the CSI driver's name.
	CreatedBy string `json:"storage.gke.io/created-by,omitempty"`
	// ClusterID is the UID of the cluster's kube-system namespace; cluster names collide.
	ClusterID string `json:"platter-csi.github.io/cluster-id,omitempty"`
	// CreatedAs is "blank", "blank-retained" or "copy" on a disk that CreateVolume made while the sweep was on.
	CreatedAs string `json:"platter-csi.github.io/created-as,omitempty"`
}

// DefaultDriverName is the name that Platter shares with the driver it replaces.
const DefaultDriverName = "pd.csi.storage.gke.io"

// ParseTags reads a description. Free text gives no tags.
func ParseTags(description string) Tags {
	if description == "" { // as for each disk of a long list
		return Tags{}
	}
	// What the GCE PD CSI driver writes when its sidecar sends no metadata.
	if description == "Disk created by GCE-PD CSI Driver" || description == "Regional disk created by GCE-PD CSI Driver" {
		return Tags{CreatedBy: DefaultDriverName}
	}
	var tags Tags
	if json.Unmarshal([]byte(description), &tags) != nil {
		return Tags{}
	}
	return tags
}

// Description returns the stored form.
func (t Tags) Description() string {
	text, _ := json.Marshal(t) // strings and numbers cannot fail
	return string(text)
}

// OtherCluster reports whether the tags prove that a cluster other than clusterID is the owner.
func (t Tags) OtherCluster(clusterID string) bool {
	return t.ClusterID != "" && clusterID != "" && t.ClusterID != clusterID
}
