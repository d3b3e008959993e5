//! Builds each block on its parent's settings.

use super::Reading;
use super::block::{Block, PARENT};
use super::named::Named;
use crate::base::text::listed;
use crate::settings::{Settings, SettingsError};

/// What a block starts from.
pub(super) enum Parent<'a> {
    /// The block at this position among its siblings.
    Sibling(usize),
    Root(&'a Settings),
}

/// How a dialect's blocks inherit from each other.
pub(super) trait Lineage {
    fn parent(&self, name: &str, block: &Block, cx: &mut Reading<'_>) -> Result<Parent<'_>, SettingsError>;

    fn lay(&self, block: &Block, parent: &Settings, cx: &mut Reading<'_>) -> Result<Settings, SettingsError>;
}

/// The settings of each block. Each is built once and without recursion, however long its line of parents.
pub(super) fn inherit(
    blocks: &Named<Block>,
    lineage: &dyn Lineage,
    cx: &mut Reading<'_>,
) -> Result<Vec<Settings>, SettingsError> {
    let blocks = blocks.entries();
    let mut built: Vec<Settings> = blocks.iter().map(|_| Settings::new()).collect();
    // The block from which each was first reached. One that an earlier start has reached is built.
    let mut reached_from = vec![usize::MAX; blocks.len()];
    for start in 0..blocks.len() {
        let (mut line, mut parent) = (Vec::<usize>::new(), Parent::Sibling(start));
        while let Parent::Sibling(at) = parent
            && reached_from[at] >= start
        {
            let (name, block) = &blocks[at];
            if std::mem::replace(&mut reached_from[at], start) == start {
                let cycle = line.iter().skip_while(|other| **other != at);
                let names = listed(cycle.map(|other| blocks[*other].0.as_str()));
                let path = block.get(PARENT).map_or(&block.path, |entry| &entry.path);
                return Err(SettingsError::new(format!("these inherit in a cycle: {names}")).under(path));
            }
            line.push(at);
            parent = lineage.parent(name, block, cx)?;
        }
        for &at in line.iter().rev() {
            let base = match parent {
                Parent::Sibling(sibling) => &built[sibling],
                Parent::Root(settings) => settings,
            };
            built[at] = lineage.lay(&blocks[at].1, base, cx)?;
            parent = Parent::Sibling(at);
        }
    }
    Ok(built)
}
