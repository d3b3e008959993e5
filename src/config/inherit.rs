//! Builds each block's settings on top of its parent's.

use super::Reader;
use super::block::{Block, Blocks, PARENT};
use crate::base::text::listed;
use crate::settings::{Settings, SettingsError};

/// What a block inherits from.
pub(super) enum Parent<'a> {
    /// The block at this index among its siblings.
    Sibling(usize),
    /// Settings that are already built, such as the defaults.
    Root(&'a Settings),
}

/// A dialect's rules of inheritance.
pub(super) trait Inheritance {
    fn parent(&self, name: &str, block: &Block, cx: &mut Reader<'_>) -> Result<Parent<'_>, SettingsError>;

    /// The settings that result from applying `block` to its parent's.
    fn apply(&self, block: &Block, parent: &Settings, cx: &mut Reader<'_>)
    -> Result<Settings, SettingsError>;
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    NotStarted,
    WaitingForParent,
    Built,
}

/// The settings of each block, in order. There is no recursion, so a long chain of parents is safe.
pub(super) fn inherit(
    blocks: &Blocks,
    rules: &impl Inheritance,
    cx: &mut Reader<'_>,
) -> Result<Vec<Settings>, SettingsError> {
    let entries: Vec<_> = blocks.iter().collect();
    let mut built = vec![Settings::new(); blocks.len()];
    let mut progress = vec![Progress::NotStarted; blocks.len()];
    for start in 0..blocks.len() {
        // Climb to the first ancestor that is built, then build the chain on the way back down.
        let mut chain = Vec::<usize>::new();
        let mut parent = Parent::Sibling(start);
        while let Parent::Sibling(index) = parent
            && progress[index] != Progress::Built
        {
            let (name, block) = entries[index];
            if progress[index] == Progress::WaitingForParent {
                let cycle = chain.iter().skip_while(|other| **other != index);
                let names = listed(cycle.map(|other| entries[*other].0.as_str()));
                let path = block.get(PARENT).map_or(&block.path, |entry| &entry.path);
                return Err(SettingsError::new(format!("these inherit in a cycle: {names}")).under(path));
            }
            progress[index] = Progress::WaitingForParent;
            chain.push(index);
            parent = rules.parent(name, block, cx)?;
        }
        for &index in chain.iter().rev() {
            let inherited = match parent {
                Parent::Sibling(sibling) => &built[sibling],
                Parent::Root(settings) => settings,
            };
            built[index] = rules.apply(&blocks[index], inherited, cx)?;
            progress[index] = Progress::Built;
            parent = Parent::Sibling(index);
        }
    }
    Ok(built)
}
