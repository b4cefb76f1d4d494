package driver

// UsagePath is where a node plugin's HTTP port lists its mounted filesystems, as a JSON array of VolumeUsage.
// The recovery controller reads it every few seconds; the kubelet measures only every minute or two.
const UsagePath = "/volumes"

// VolumeUsage is how full one filesystem is.
type VolumeUsage struct {
	// DeviceName is that of the volume's ID. Unlike the ID, it is the same for an in-tree PV and its translation.
	DeviceName string `json:"deviceName"`
	DiskBytes  int64  `json:"diskBytes"`
	Bytes      Usage  `json:"bytes"`
	Inodes     Usage  `json:"inodes"`
	// CannotGrow says why a larger disk would not give the filesystem more room, if it would not.
	CannotGrow string `json:"cannotGrow,omitempty"`
}

// Usage counts bytes or inodes. What the filesystem keeps for itself is in neither field.
type Usage struct {
	Used      int64 `json:"used"`
	Available int64 `json:"available"`
}

// Fraction is the share in use, as df shows it. It is zero where there is no limit, as for inodes on btrfs.
func (u Usage) Fraction() float64 {
	if u.Used <= 0 {
		return 0
	}
	return float64(u.Used) / (float64(u.Used) + float64(max(u.Available, 0)))
}
