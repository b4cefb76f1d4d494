package cloud

// InstanceStatus is the state of a virtual machine, as Compute Engine spells it.
type InstanceStatus string

// Off reports whether the machine has lost its memory, and so cannot write to
// a disk without booting first. A suspended machine resumes where it was.
func (s InstanceStatus) Off() bool { return s == "TERMINATED" || s == "STOPPED" }

// Instance is a virtual machine as the cloud reported it.
type Instance struct {
	ID InstanceID
	// UID tells apart instances that had the same name.
	UID         uint64
	MachineType string
	Status      InstanceStatus
	Attachments []Attachment
}

// Attachment is one disk on an instance.
type Attachment struct {
	Disk       DiskID
	DeviceName string
	ReadOnly   bool
}

// Attachment finds a disk by its link. The device name proves nothing: whoever attaches chooses it.
func (i Instance) Attachment(disk DiskID) (Attachment, bool) {
	for _, a := range i.Attachments {
		if a.Disk.Same(disk) {
			return a, true
		}
	}
	return Attachment{}, false
}
