//! The cluster knows users and groups by name, and the kernel by number.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use fuser::Errno;
use parking_lot::Mutex;
use quick_cache::sync::Cache;

const REMEMBERED: usize = 4096;
/// The ids for "strangers", which are names that this machine does not know. They lie below the
/// subordinate ids of containers.
const SPARE_NUMBERS: Range<u32> = 65_536..100_000;
const MAX_STRANGERS: usize = 16_384;
/// The id for unknown names beyond that limit.
const NOBODY: u32 = 65534;

/// This machine's user or group database. An id that has no name is named by its digits.
pub struct Accounts {
    name_of: fn(u32) -> Option<String>,
    number_of: fn(&str) -> Option<u32>,
    /// The id that mounted, which maps to the client's name whatever its local name is.
    own: Option<(u32, String)>,
    names: Cache<u32, String>,
    numbers: Cache<String, u32>,
    /// The spare numbers in use, by which a copy gets its source's owner, group and ACL.
    strangers: Mutex<HashMap<u32, String>>,
}

impl Accounts {
    pub fn users(own_name: &str) -> Self {
        let users = Self::new(
            |uid| uzers::get_user_by_uid(uid)?.name().to_str().map(str::to_owned),
            |name| uzers::get_user_by_name(name).map(|user| user.uid()),
        );
        Self { own: Some((uzers::get_effective_uid(), own_name.into())), ..users }
    }

    pub fn groups() -> Self {
        Self::new(
            |gid| uzers::get_group_by_gid(gid)?.name().to_str().map(str::to_owned),
            |name| uzers::get_group_by_name(name).map(|group| group.gid()),
        )
    }

    fn new(name_of: fn(u32) -> Option<String>, number_of: fn(&str) -> Option<u32>) -> Self {
        let (names, numbers) = (Cache::new(REMEMBERED), Cache::new(REMEMBERED));
        Self { name_of, number_of, own: None, names, numbers, strangers: Mutex::default() }
    }

    /// Returns the name to store for an owner, a group or an ACL entry. Callers are never mapped to
    /// strangers. A spare number from another mount is refused, since its digits would name nobody.
    pub fn name_to_store(&self, number: u32) -> Result<String, Errno> {
        let stranger = self.strangers.lock().get(&number).cloned();
        let is_known =
            |name: &String| !SPARE_NUMBERS.contains(&number) || *name != number.to_string();
        stranger.or_else(|| Some(self.name(number)).filter(is_known)).ok_or(Errno::EPERM)
    }

    /// Returns an id that maps back to exactly this name.
    pub fn exact_number(&self, name: &str) -> Option<u32> {
        let number = Some(self.number(name))
            .filter(|&number| self.name_to_store(number).is_ok_and(|it| it == name));
        number.or_else(|| self.spare_number(name))
    }

    pub fn name(&self, number: u32) -> String {
        let own = self.own.as_ref().filter(|own| own.0 == number).map(|own| own.1.clone());
        own.or_else(|| self.names.get(&number)).unwrap_or_else(|| {
            let name = (self.name_of)(number).unwrap_or_else(|| number.to_string());
            self.names.insert(number, name.clone());
            name
        })
    }

    pub fn number(&self, name: &str) -> u32 {
        let own = self.own.as_ref().filter(|own| own.1 == name).map(|own| own.0);
        own.or_else(|| self.numbers.get(name)).unwrap_or_else(|| {
            let number = (self.number_of)(name).or_else(|| name.parse().ok());
            let number = number.or_else(|| self.spare_number(name)).unwrap_or(NOBODY);
            self.numbers.insert(name.into(), number);
            number
        })
    }

    /// Allocates an id from a hash of the name, so it is usually the same on every mount.
    fn spare_number(&self, name: &str) -> Option<u32> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(name);
        let first = SPARE_NUMBERS.start + (hash % SPARE_NUMBERS.len() as u64) as u32;
        let mut strangers = self.strangers.lock();
        let fits = |number: &u32| match strangers.get(number) {
            Some(stranger) => stranger == name,
            None => self.name(*number) == number.to_string(),
        };
        let number = (first..SPARE_NUMBERS.end).chain(SPARE_NUMBERS.start..first).find(fits)?;
        if strangers.len() < MAX_STRANGERS {
            strangers.insert(number, name.into());
        }
        strangers.contains_key(&number).then_some(number)
    }
}
