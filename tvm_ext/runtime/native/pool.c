/* A model's own threads, behind the hook through which TVM's generated code starts parallel loops.
 *
 * The caller is one of the THREADS, and offers a task to each of the helpers. It does any task
 * itself that no helper has started by then, so a helper may sleep or be late at any time. The
 * helpers start with the first call, and end when the library is unloaded. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "launch.h"

#define MICROSECOND INT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

/* Long enough to bridge the gap between two calls in a row, as waking a thread is slow. */
#define SPIN_TIME (300 * MICROSECOND)
/* A helper that loses its core in the middle of a task keeps all the others waiting. So it stays
 * out for a while once it has lost this much time, beyond a small share of the time it worked. */
#define MOST_LOST_TIME (4 * MILLISECOND)
#define FORGIVEN_SHARE 8
#define SHORTEST_REST (20 * MILLISECOND)
#define LONGEST_REST (500 * MILLISECOND)

enum { IDLE, OFFERED, TAKEN };

typedef struct {
  _Alignas(128) atomic_int state;
  pthread_t thread;
} Seat;

static struct {
  Seat seats[THREADS]; /* the first is the caller's */
  Task* task;
  void* closure;
  Team team; /* its num_task is 0 until the helpers have been started */
  atomic_bool is_in_use, is_closing;
  atomic_int sleepers;
  atomic_int status; /* not 0 if a task has failed */
  pthread_mutex_t lock;
  pthread_cond_t offered, closing;
} pool;

static _Thread_local int own_seat;

static int64_t now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * SECOND + time.tv_nsec;
}

static void run_task(int number) {
  const int status = pool.task(number, &pool.team, pool.closure);
  if (status) pool.status = status;
}

static bool try_task(int number) {
  int expected = OFFERED;
  if (!atomic_compare_exchange_strong(&pool.seats[number].state, &expected, TAKEN)) return false;
  run_task(number);
  atomic_store(&pool.seats[number].state, IDLE);
  return true;
}

/* ---- Helpers ---- */

static bool is_called(const Seat* seat) { return seat->state == OFFERED || pool.is_closing; }

static void await_call(const Seat* seat) {
  const int64_t end = now(CLOCK_MONOTONIC) + SPIN_TIME;
  while (!is_called(seat) && now(CLOCK_MONOTONIC) < end) continue;
  if (is_called(seat)) return;
  pthread_mutex_lock(&pool.lock);
  pool.sleepers++;
  while (!is_called(seat)) pthread_cond_wait(&pool.offered, &pool.lock);
  pool.sleepers--;
  pthread_mutex_unlock(&pool.lock);
}

static void rest_until(int64_t end) {
  const struct timespec time = {end / SECOND, end % SECOND};
  pthread_mutex_lock(&pool.lock);
  while (!pool.is_closing) {
    if (pthread_cond_timedwait(&pool.closing, &pool.lock, &time)) break;
  }
  pthread_mutex_unlock(&pool.lock);
}

static void* help(void* number) {
  own_seat = (intptr_t)number;
  int64_t lost = 0, rest = 0, last_rest_end = 0;
  while (!pool.is_closing) {
    await_call(&pool.seats[own_seat]);
    const int64_t start = now(CLOCK_MONOTONIC), used_before = now(CLOCK_THREAD_CPUTIME_ID);
    if (!try_task(own_seat)) continue;
    const int64_t used = now(CLOCK_THREAD_CPUTIME_ID) - used_before, end = now(CLOCK_MONOTONIC);
    lost += end - start - used - used / FORGIVEN_SHARE;
    if (lost < 0) lost = 0;
    if (lost > MOST_LOST_TIME) {
      const bool is_still_crowded = start - last_rest_end < rest;
      rest = is_still_crowded ? 4 * rest : SHORTEST_REST;
      if (rest > LONGEST_REST) rest = LONGEST_REST;
      rest_until(last_rest_end = end + rest);
      lost = 0;
    }
  }
  return NULL;
}

/* ---- The pool's life ---- */

/* A forked child has none of the helpers, and starts its own. */
static void forget_helpers(void) {
  for (int i = 0; i < THREADS; i++) pool.seats[i].state = IDLE;
  pool.team.num_task = pool.sleepers = 0;
  pool.is_in_use = false;
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, forget_helpers);
}

/* As many as there are CPUs for, and as the system grants. */
static void start_helpers(void) {
  pthread_condattr_t steady;
  pthread_condattr_init(&steady);
  pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
  pthread_cond_init(&pool.closing, &steady);
  pthread_cond_init(&pool.offered, NULL);
  pthread_mutex_init(&pool.lock, NULL);

  cpu_set_t cpus;
  const int usable = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : THREADS;
  /* Signals are for the program's own threads. */
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  intptr_t count = 1;
  while (count < THREADS && count < usable &&
         pthread_create(&pool.seats[count].thread, NULL, help, (void*)count) == 0) {
    count++;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pool.team.num_task = count;
}

static void wake(pthread_cond_t* sleepers) {
  pthread_mutex_lock(&pool.lock);
  pthread_cond_broadcast(sleepers);
  pthread_mutex_unlock(&pool.lock);
}

__attribute__((destructor)) static void end_helpers(void) {
  if (pool.team.num_task == 0) return;
  pool.is_closing = true;
  wake(&pool.offered);
  wake(&pool.closing);
  for (int i = 1; i < pool.team.num_task; i++) pthread_join(pool.seats[i].thread, NULL);
}

/* ---- The caller ---- */

static void await_helper(const Seat* seat) {
  const int64_t end = now(CLOCK_MONOTONIC) + SPIN_TIME;
  while (seat->state != IDLE) {
    if (now(CLOCK_MONOTONIC) > end) sched_yield();
  }
}

/* A call that finds the helpers busy with another runs alone. */
static int launch_shared(Task* task, void* closure, int tasks) {
  if (atomic_exchange(&pool.is_in_use, true)) return launch_alone(task, closure, tasks);
  if (pool.team.num_task == 0) start_helpers();
  const int count = pool.team.num_task;
  pool.task = task;
  pool.closure = closure;
  for (int i = 1; i < count; i++) pool.seats[i].state = OFFERED;
  if (pool.sleepers) wake(&pool.offered);
  run_task(0);
  for (int i = 1; i < count; i++) try_task(i);
  for (int i = 1; i < count; i++) await_helper(&pool.seats[i]);
  const int status = atomic_exchange(&pool.status, 0);
  pool.is_in_use = false;
  return status;
}

HOOK void* __TVMBackendParallelLaunch = (void*)launch_shared;
HOOK void tvm_ext_yield(void) { sched_yield(); }
