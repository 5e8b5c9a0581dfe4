//! The values that an event's terms and a command's flags have in common. An error says what to write instead.

use perfpipe_common::abi::BranchFormat;

/// The registers that go with a copied stack, as in perf: all general ones. Zero where none is known.
pub const USER_REGISTERS: u64 = if cfg!(target_arch = "x86_64") {
    // The kernel does not sample DS, ES, FS and GS.
    0xff_0fff
} else if cfg!(target_arch = "aarch64") {
    (1 << 33) - 1
} else {
    0
};

/// A record's size has 16 bits.
const MAX_STACK_COPY: u32 = 65528;

/// Fails on an architecture whose stacks cannot be copied.
pub fn check_stack_copies() -> Result<(), &'static str> {
    if USER_REGISTERS == 0 { Err("stacks are copied on x86_64 and aarch64 only: use `fp`") } else { Ok(()) }
}

/// The kinds of branch in a list such as `any_call,u`.
pub fn branch_filter(list: &str) -> Result<BranchFormat, &'static str> {
    use BranchFormat as B;
    let mut filter = B::empty();
    for name in list.split(',') {
        filter |= match name.trim().to_ascii_lowercase().as_str() {
            "u" => B::USER,
            "k" => B::KERNEL,
            "hv" => B::HV,
            "any" => B::ANY,
            "any_call" => B::ANY_CALL,
            "any_ret" => B::ANY_RETURN,
            "ind_call" => B::IND_CALL,
            "ind_jmp" => B::IND_JUMP,
            "call" => B::CALL,
            "cond" => B::COND,
            "abort_tx" => B::ABORT_TX,
            "in_tx" => B::IN_TX,
            "no_tx" => B::NO_TX,
            "stack" => B::CALL_STACK,
            "no_flags" => B::NO_FLAGS,
            "no_cycles" => B::NO_CYCLES,
            "save_type" => B::TYPE_SAVE,
            "hw_index" => B::HW_INDEX,
            "priv" => B::PRIV_SAVE,
            "counter" => B::COUNTERS,
            _ => {
                return Err(
                    "choose from any, any_call, any_ret, call, cond, ind_call, ind_jmp, u, k, hv, abort_tx, \
                    in_tx, no_tx, stack, no_flags, no_cycles, save_type, hw_index, priv and counter",
                );
            }
        };
    }
    let names_only_levels = (B::USER | B::KERNEL | B::HV).contains(filter);
    Ok(if names_only_levels { filter | B::ANY } else { filter })
}

/// The size of a copied stack in bytes, rounded up to whole words.
pub fn stack_copy(text: &str) -> Result<u32, &'static str> {
    let bytes = text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u32::from_str_radix(hex, 16));
    let bytes = bytes.ok().filter(|bytes| (1..=MAX_STACK_COPY).contains(bytes));
    bytes.map(|bytes| bytes.next_multiple_of(8)).ok_or("write a size from 1 to 65528 bytes, such as 32768")
}
