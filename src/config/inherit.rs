//! Builds each block on its parent's settings.

use super::Reading;
use super::block::{Block, PARENT};
use super::named::{Named, listed};
use crate::{Settings, SettingsError};

/// What a block starts from.
pub(super) enum Parent {
    /// The block at this position among its siblings.
    Sibling(usize),
    Root(Box<Settings>),
}

/// How a dialect's blocks inherit from each other.
pub(super) trait Lineage {
    fn parent(&self, name: &str, block: &Block, cx: &mut Reading<'_>) -> Result<Parent, SettingsError>;

    fn lay(&self, block: &Block, parent: Settings, cx: &mut Reading<'_>) -> Result<Settings, SettingsError>;
}

/// The settings of each block. Each is built once and without recursion, however long its line of parents.
pub(super) fn inherit(
    blocks: &Named<Block>,
    lineage: &dyn Lineage,
    cx: &mut Reading<'_>,
) -> Result<Vec<Settings>, SettingsError> {
    let blocks = blocks.entries();
    let mut built: Vec<Option<Settings>> = vec![None; blocks.len()];
    let mut is_entered = vec![false; blocks.len()];
    for start in 0..blocks.len() {
        let (mut line, mut at) = (Vec::<usize>::new(), start);
        let mut settings = loop {
            let (name, block) = &blocks[at];
            if let Some(settings) = &built[at] {
                break settings.clone();
            }
            if std::mem::replace(&mut is_entered[at], true) {
                let cycle = line.iter().skip_while(|other| **other != at);
                let names = listed(&mut cycle.map(|other| blocks[*other].0.as_str()));
                let path = block.get(PARENT).map_or(&block.path, |entry| &entry.path);
                return Err(SettingsError::new(format!("these inherit in a cycle: {names}")).under(path));
            }
            line.push(at);
            match lineage.parent(name, block, cx)? {
                Parent::Sibling(parent) => at = parent,
                Parent::Root(settings) => break *settings,
            }
        };
        for &at in line.iter().rev() {
            settings = lineage.lay(&blocks[at].1, settings, cx)?;
            built[at] = Some(settings.clone());
        }
    }
    Ok(built.into_iter().flatten().collect())
}
