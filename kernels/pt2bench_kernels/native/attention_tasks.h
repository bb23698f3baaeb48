// Validates a batch, and shares its work among threads.
//
// No sum is ever split between tasks, so the results are the same at any thread count.
#pragma once

#include <omp.h>

#include <atomic>
#include <vector>

#include "attention_rows.h"

// Some rows of some heads of one sequence. They start and end with a block of queries.
struct Task {
  int64_t sequence;
  Span heads;
  Span rows;
  double work;
};

// Below this many pairs of a query and a key, waking other threads costs more than it saves.
constexpr double PARALLEL_WORK = 1 << 13;
// Moving a row costs about as much as scoring it against this many keys.
constexpr int64_t WORK_OF_A_ROW = 32;
constexpr int64_t TASKS_PER_THREAD = 4;
constexpr int64_t SMALL_TASKS_PER_THREAD = 16;
// A product works on a patch at a time, and fetches upcoming rows before each.
constexpr double WORK_OF_A_PATCH = 128;
constexpr double MOST_ROWS_AT_ONCE = 4;

// Returns the length of the longest sequence, or BAD_INPUT.
inline int64_t longest_sequence(const Attention& attention) {
  if (!offsets_valid(attention.offsets, attention.sequences, attention.total)) {
    return BAD_INPUT;
  }
  int64_t longest = 0;
  for (int64_t number = 0; number < attention.sequences; ++number) {
    const int64_t length = attention.offsets[number + 1] - attention.offsets[number];
    const int64_t targets = attention.targets.data ? attention.targets[number] : 0;
    if (targets < 0 || targets > length || length > INT32_MAX) {
      return BAD_INPUT;
    }
    longest = std::max(longest, length);
  }
  return longest;
}

inline double work_of_block(const Sequence& sequence, Span block) {
  const int64_t middle = block.first + block.size() / 2;
  return double(block.size()) * (sequence.seen_by(middle).size() + WORK_OF_A_ROW);
}

// Adds tasks for parts of one head's rows, each with about `most_work`.
inline void add_parts(std::vector<Task>& tasks, const Attention& attention, int64_t number,
                      int64_t head, double most_work) {
  const Sequence sequence(attention, number);
  Task part = {.sequence = number, .heads = {head, head + 1}, .rows = {0, 0}, .work = 0};
  for_each_piece({0, sequence.length}, BLOCK, [&](Span block) {
    part.rows.end = block.end;
    part.work += work_of_block(sequence, block);
    if (part.work >= most_work || block.end == sequence.length) {
      tasks.push_back(part);
      part.rows.first = block.end;
      part.work = 0;
    }
  });
}

inline std::vector<Task> whole_sequences(const Attention& attention) {
  std::vector<Task> tasks;
  for (int64_t number = 0; number < attention.sequences; ++number) {
    const Sequence sequence(attention, number);
    const Span rows = {0, sequence.length};
    double work = 0;
    for_each_piece(rows, BLOCK, [&](Span block) { work += work_of_block(sequence, block); });
    if (!rows.is_empty() && attention.heads > 0) {
      const Span heads = {0, attention.heads};
      tasks.push_back({number, heads, rows, work * attention.heads});
    }
  }
  return tasks;
}

// Splits the tasks that would keep the other threads waiting, and puts the largest first.
inline std::vector<Task> balanced(const std::vector<Task>& whole, const Attention& attention,
                                  double work_per_thread) {
  const double fair_work = work_per_thread / TASKS_PER_THREAD;
  std::vector<Task> tasks;
  for (const Task& task : whole) {
    if (task.work <= fair_work) {
      tasks.push_back(task);
      continue;
    }
    const double work_of_head = task.work / attention.heads;
    for (int64_t head = 0; head < attention.heads; ++head) {
      // Parts of a head repeat some of each other's work, so they are a last resort.
      if (work_of_head <= work_per_thread) {
        tasks.push_back({task.sequence, {head, head + 1}, task.rows, work_of_head});
      } else {
        add_parts(tasks, attention, task.sequence, head, fair_work);
      }
    }
  }
  auto is_larger = [](const Task& one, const Task& other) {
    return one.work > other.work;
  };
  std::stable_sort(tasks.begin(), tasks.end(), is_larger);
  return tasks;
}

// Returns the bytes of scratch space that `run_tasks` needs, or BAD_INPUT.
template <class Room>
int64_t scratch_bytes_for(const Attention& attention, int64_t threads) {
  const int64_t longest = longest_sequence(attention);
  if (longest == BAD_INPUT) {
    return BAD_INPUT;
  }
  Scratch counter(nullptr);
  Room(attention, longest, counter);
  return threads * counter.floats_used() * sizeof(float);
}

// Returns the rows of one head of `next`, to be fetched during one head of `now`.
inline Upcoming upcoming_rows(const Attention& attention, const std::vector<Heads>& tensors,
                              const Task& now, const Task& next, int64_t head) {
  const double patches = now.work / now.heads.size() / WORK_OF_A_PATCH;
  const double rows_at_once = std::min(1 + next.rows.size() / patches, MOST_ROWS_AT_ONCE);
  Upcoming upcoming(next.rows.size(), rows_at_once);
  const Sequence sequence(attention, next.sequence);
  for (const Heads& tensor : tensors) {
    if (tensor.data) {
      Head(tensor, attention.format, sequence, head).add_to(upcoming, next.rows.first);
    }
  }
  return upcoming;
}

// Calls body(room, sequence, head, rows, upcoming) to cover the batch. Each thread has a `Room` of
// its own. `tensors` are all that the body reads or writes.
template <class Room, class Body>
void run_tasks(const Attention& attention, const std::vector<Heads>& tensors, float* scratch,
               int64_t threads, Body body) {
  const int64_t longest = longest_sequence(attention);
  const int64_t floats_per_thread = scratch_bytes_for<Room>(attention, 1) / sizeof(float);
  std::vector<Task> tasks = whole_sequences(attention);
  double work = 0;
  for (const Task& task : tasks) {
    work += task.work;
  }
  if (work < PARALLEL_WORK) {
    threads = 1;
  }
  if (threads > 1) {
    tasks = balanced(tasks, attention, work / threads);
  }

  std::atomic<size_t> tasks_taken = 0;
#pragma omp parallel num_threads(threads)
  {
    Scratch own(scratch + omp_get_thread_num() * floats_per_thread);
    const Room room(attention, longest, own);
    size_t number = tasks_taken++;
    while (number < tasks.size()) {
      const Task& task = tasks[number];
      const Sequence sequence(attention, task.sequence);
      const int64_t last_head = task.heads.end - 1;
      for (int64_t head = task.heads.first; head < last_head; ++head) {
        Upcoming upcoming = upcoming_rows(attention, tensors, task, task, head + 1);
        body(room, sequence, head, task.rows, upcoming);
      }
      // A small task claims the next early, to fetch its rows. A large one would keep it waiting.
      const bool claims_early = threads == 1 || task.work < work / threads / SMALL_TASKS_PER_THREAD;
      Upcoming upcoming;
      if (claims_early) {
        number = tasks_taken++;
        if (number < tasks.size()) {
          const Task& next = tasks[number];
          upcoming = upcoming_rows(attention, tensors, task, next, next.heads.first);
        }
      }
      body(room, sequence, last_head, task.rows, upcoming);
      if (!claims_early) {
        number = tasks_taken++;
      }
    }
  }
}
