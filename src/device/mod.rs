//! What devices exist, what is free on them, and which one a run gets.

mod driver;
mod nvml;
mod select;
mod visible;

use std::env;

use crate::run::{Device, Inventory, size};
use crate::sys::host;
pub use nvml::read_again;
use nvml::read_cards;
pub use select::{Chosen, Reach, select};

/// Less than this, with no process to account for it, is only the driver or a display.
const UNEXPLAINED_BYTES: u64 = 512 * size::MIB;

pub fn cpu() -> Device {
    let memory = host::memory();
    let limit = memory.as_ref().and_then(|memory| memory.limit_bytes);
    let note = |memory: &host::HostMemory| {
        let (limit, machine) = (size::bytes(limit?), size::bytes(memory.total_bytes));
        Some(format!("The container's limit is {limit}. `free` and `top` show the machine's {machine}."))
    };
    let total_bytes = limit.or(memory.as_ref().map(|memory| memory.total_bytes));
    let free_bytes = memory.as_ref().map(|memory| memory.available_bytes);
    Device {
        id: "cpu".into(),
        name: host::cpu_name(),
        total_bytes,
        free_bytes,
        used_bytes: total_bytes.zip(free_bytes).map(|(total, free)| total.saturating_sub(free)),
        container_limit_bytes: limit,
        notes: memory.as_ref().and_then(note).into_iter().collect(),
        ..Device::default()
    }
}

/// What is free on `device` at this moment.
pub fn free_bytes(device: &Device) -> Option<u64> {
    if device.is_cpu() { cpu().free_bytes } else { read_again(device)?.free_bytes }
}

/// The `visible` cards, then those that a script could still reach by setting the variable itself.
pub fn with_hidden_cards(visible: &[Device]) -> Vec<Device> {
    let all = read_cards(&mut Vec::new()).unwrap_or_default();
    let hidden = all.into_iter().filter(|card| visible.iter().all(|seen| seen.uuid != card.uuid));
    visible.iter().cloned().chain(hidden).collect()
}

pub fn inventory() -> Inventory {
    let mut inventory = Inventory { devices: vec![cpu()], ..Inventory::default() };
    let cards = match read_cards(&mut inventory.notes) {
        Ok(cards) => cards,
        Err(absence) => {
            inventory.unusable_gpu = absence.has_gpu.then(|| absence.why.clone());
            inventory.notes.push(absence.why);
            return inventory;
        }
    };
    let variable = env::var_os("CUDA_VISIBLE_DEVICES").map(|list| list.to_string_lossy().into_owned());
    let visible = in_cuda_order(&cards, variable.as_deref(), &mut inventory.notes);
    for card in cards.iter().filter(|card| visible.iter().all(|seen| seen.uuid != card.uuid)) {
        let why = variable
            .as_ref()
            .map_or("CUDA does not offer it whole".into(), |list| format!("CUDA_VISIBLE_DEVICES is `{list}`"));
        inventory.notes.push(format!(
            "{} (nvidia-smi's GPU {}) is hidden: {why}.",
            card.name,
            card.nvml_index.unwrap_or(0)
        ));
    }
    if cards.is_empty() {
        inventory.unusable_gpu = inventory.notes.first().cloned();
        inventory.notes.push("The NVIDIA driver lists no usable GPU.".into());
    }
    for (ordinal, mut card) in visible.into_iter().enumerate() {
        card.id = format!("cuda:{ordinal}");
        card.notes.extend(misreadings(&card));
        inventory.devices.push(card);
    }
    inventory
}

/// The cards that CUDA shows, in its order. NVML's numbering says nothing about either.
fn in_cuda_order(cards: &[Device], variable: Option<&str>, notes: &mut Vec<String>) -> Vec<Device> {
    let listed = |uuid: &str| cards.iter().find(|card| card.uuid.as_deref() == Some(uuid)).cloned();
    let partition = |uuid: &str| nvml::read_partition(uuid);
    // Starting the driver takes a second or more, and with one card there is nothing to ask.
    if let Some(uuids) = (cards.len() > 1).then(driver::visible_uuids).flatten() {
        let find = |uuid: &String| listed(&format!("GPU-{uuid}")).unwrap_or_else(|| partition(&format!("MIG-{uuid}")));
        return uuids.iter().map(find).collect();
    }
    let mut ordered = cards.to_vec();
    ordered.sort_by(|a, b| a.pci_address.cmp(&b.pci_address));
    let by_bus = env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID");
    let by_uuid = variable.is_some_and(visible::names_uuids);
    if !by_bus && !by_uuid && cards.iter().any(|card| card.name != cards[0].name) {
        notes.push(
            "The cards differ and the CUDA driver could not be asked, so their order is assumed to be the PCI bus's. \
             CUDA puts the fastest first: set CUDA_DEVICE_ORDER=PCI_BUS_ID, or name a card by its UUID."
                .into(),
        );
    }
    let uuids: Vec<&str> = ordered.iter().map(|card| card.uuid.as_deref().unwrap_or_default()).collect();
    visible::read(variable, &uuids).iter().map(|uuid| listed(uuid).unwrap_or_else(|| partition(uuid))).collect()
}

/// What people take wrongly from `nvidia-smi` about a card in this state.
fn misreadings(card: &Device) -> Vec<String> {
    let (Some(total), Some(used)) = (card.total_bytes, card.used_bytes) else { return Vec::new() };
    let mut notes = Vec::new();
    if card.processes.is_empty() && used > UNEXPLAINED_BYTES && card.reserved_bytes.is_some() {
        notes.push(format!(
            "{} is in use and no process is listed. The card is not idle: the holder is in another container, \
             or is a worker of a job that has died. `fuser -v /dev/nvidia*` on the host names it.",
            size::bytes(used)
        ));
    }
    // JAX takes three quarters of a card at its start, and TensorFlow nearly all.
    for process in card.processes.iter().filter(|process| process.used_bytes >= Some(total / 100 * 72)) {
        notes.push(format!(
            "Process {} holds {} of the card. TensorFlow, JAX and vLLM take that much up front whatever they need, \
             so it may be using far less.",
            process.pid,
            size::percent(process.used_bytes.unwrap_or(0), total)
        ));
    }
    notes
}
