// How the keys of a record are listed. All that writes, reads, adds up or describes a record goes
// through its list, which is an overload of `list_keys`:
//
//   constexpr void list_keys(Of<Point>, auto&& row) {
//     row("x", &Point::x);
//     row(Key("y", "Its height.").since(2), &Point::y);
//   }
//
// The order is that of the files. A record with a member that its list lacks does not compile.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <utility>

namespace flopwatch::detail {

/// Whether a module's figure is the sum of its own and its children's, or is measured as a whole.
enum class InTree : uint8_t { by_hand, adds_up, whole };

class Key {
  // Clang must have seen this before its uses.
  template <typename T>
  constexpr Key with(T Key::* trait, T value) const {
    Key key = *this;
    key.*trait = value;
    return key;
  }

 public:
  [[gnu::always_inline]] constexpr Key(const char* key_name, const char* text = "")
      : name(key_name), help(text) {}

  /// The release that has added it, from 1. Older files lack it, and its CSV column comes later.
  constexpr Key since(int number) const { return with(&Key::release, number); }
  /// Only detailed steps have it.
  constexpr Key detail() const { return with(&Key::is_detail, true); }
  /// The CSV of a job's steps has no column for it.
  constexpr Key not_in_job() const { return with(&Key::is_in_job, false); }
  /// The values of a string, with commas between them.
  constexpr Key one_of(const char* names) const { return with(&Key::values, names); }
  /// A whole number is written as an integer, which readers can count and index with.
  constexpr Key often_whole() const { return with(&Key::is_often_whole, true); }
  /// It is measured for each module, into ModuleValues.
  constexpr Key in_tree(InTree rule) const { return with(&Key::tree, rule); }

  constexpr const char* c_name() const { return &name.front(); }

  std::string_view name;  ///< It ends in a null.
  const char* help;       ///< Markdown, for docs/files.md.
  const char* values = nullptr;
  int release = 1;
  bool is_detail = false;
  bool is_in_job = true;
  bool is_often_whole = false;
  InTree tree = InTree::by_hand;
};

template <typename T>
concept IsOptional = requires(T value) { value.has_value(); };
template <typename T>
concept IsList = requires(T list) { list.emplace_back(); };
template <typename T>
concept HasKeys = std::is_class_v<T> && std::is_aggregate_v<T>;

template <typename Record>
struct Of {};

/// It initialises any member of `Record`, and no base, so that the members of those count singly.
template <typename Record, size_t>
struct AnyMember {
  template <typename T>
    requires(!std::is_base_of_v<T, Record>)
  operator T() const;
};

template <typename Record, size_t... kPlaces>
constexpr bool has_room_for(std::index_sequence<kPlaces...> /*places*/) {
  return requires { Record{AnyMember<Record, kPlaces>{}...}; };
}

template <typename Record, size_t kCount>
concept HasMembers = has_room_for<Record>(std::make_index_sequence<kCount>()) &&
                     !has_room_for<Record>(std::make_index_sequence<kCount + 1>());

template <typename Record>
constexpr size_t count_keys() {
  size_t keys = 0;
  list_keys(Of<Record>{}, [&](const Key& /*key*/, auto /*member*/) { ++keys; });
  return keys;
}

template <typename Record>
inline constexpr size_t kUnlistedMembers = 0;

/// Calls `visit(key, member pointer)` for each.
template <typename Record>
void for_each_key(auto&& visit) {
  static_assert(HasMembers<Record, count_keys<Record>() + kUnlistedMembers<Record>>,
                "each member needs one row, in reports/figure_table.h or reports/fields.h");
  list_keys(Of<Record>{}, visit);
}

/// Calls `visit(name, field)` for each. The field is const if the record is.
template <typename Record>
void visit_fields(Record& record, auto&& visit) {
  for_each_key<std::remove_const_t<Record>>(
      [&](const Key& key, auto member) { visit(key.c_name(), record.*member); });
}

}  // namespace flopwatch::detail
