"""Directories shaped like a machine's sysfs, for `detect(sysroot=...)` and `--sysroot`."""

NODES = "sys/class/kfd/kfd/topology/nodes"
CPU = {"cpu_cores_count": 16, "simd_count": 0, "gfx_target_version": 0, "drm_render_minor": 0}
WITHHELD = None


def gpu_node(version, **properties):
    """A node of the driver's topology; `version` is its gfx_target_version."""
    return {"simd_count": 64, "gfx_target_version": version, "vendor_id": 0x1002, **properties}


def pci_card(device, *, vendor=0x1002, kind=0x030000, driver=None):
    return {"device": device, "vendor": vendor, "class": kind, "driver": driver}


def machine(root, nodes=(), *, cards=(), render=None, files=None):
    """Write the tree. GPU nodes get render minors from 128 on; `render` lists those in /dev/dri."""
    texts = dict(files or {})
    minors = []
    for number, node in enumerate(nodes):
        if node is WITHHELD:  # a directory, so that root cannot read it either
            (root / NODES / str(number) / "properties").mkdir(parents=True)
            continue
        if "drm_render_minor" not in node:
            minors.append(128 + len(minors))
            node = {**node, "drm_render_minor": minors[-1]}
        texts[f"{NODES}/{number}/properties"] = "".join(f"{k} {v}\n" for k, v in node.items())
        texts["dev/kfd"] = ""
    texts |= {f"dev/dri/renderD{minor}": "" for minor in (minors if render is None else render)}
    for bus, card in enumerate(cards):
        folder = root / f"sys/bus/pci/devices/0000:{bus:02x}:00.0"
        folder.mkdir(parents=True)
        for key in ("vendor", "device", "class"):
            (folder / key).write_text(f"{card[key]:#06x}\n")
        if card["driver"]:
            (folder / "driver").symlink_to(f"../../drivers/{card['driver']}")
    root.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root
