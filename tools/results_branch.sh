#!/usr/bin/env bash
# Keeps stored runs on the branch bench-results: `fetch FOLDER` checks it out, `push FOLDER` saves.
set -euo pipefail
branch=bench-results
folder=$2

case $1 in
fetch)
  # 2 means that there is no such branch yet. Any other failure must not look like a first night.
  found=0
  git ls-remote --exit-code --heads origin "$branch" >/dev/null || found=$?
  if [ "$found" = 0 ]; then
    git fetch --quiet origin "$branch"
    start=FETCH_HEAD
  elif [ "$found" = 2 ]; then
    start=$(git -c user.name=pt2bench -c user.email= commit-tree -m "Start the results" "$(git mktree </dev/null)")
  else
    exit "$found"
  fi
  git worktree prune
  git worktree add --quiet --detach "$folder" "$start"
  ;;
push)
  git -C "$folder" add --all
  git -C "$folder" -c user.name=pt2bench -c user.email= commit --quiet --allow-empty -m "Store a night"
  git -C "$folder" push --quiet origin "HEAD:refs/heads/$branch"
  ;;
*)
  echo "usage: $0 fetch|push FOLDER" >&2
  exit 2
  ;;
esac
